from bitmill.data.augmentation.augment import *  # noqa: F403
