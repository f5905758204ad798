from bitmill.data.pictures.decode import *  # noqa: F403
