"""Random changes to training images, keyed by the sample."""
