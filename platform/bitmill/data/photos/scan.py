from bitmill.data.listings.scan import *  # noqa: F403
