from bitmill.data.pictures.blanks import *  # noqa: F403
