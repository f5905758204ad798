from bitmill.data.listings.class_names import *  # noqa: F403
