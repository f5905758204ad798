"""Image sources, splits and keyed augmentation."""
