from bitmill.deployment.correctness import correct_images  # noqa: F401
