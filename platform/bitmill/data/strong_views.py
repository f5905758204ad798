from bitmill.data.augmentation.strong_views import *  # noqa: F403
