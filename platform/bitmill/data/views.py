from bitmill.data.augmentation.views import *  # noqa: F403
