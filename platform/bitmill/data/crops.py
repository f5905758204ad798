from bitmill.data.augmentation.crops import *  # noqa: F403
