from bitmill.data.pictures.framing import *  # noqa: F403
