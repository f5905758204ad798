from bitmill.data.pictures.thumbnail import *  # noqa: F403
