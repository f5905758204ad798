from bitmill.data.pictures.inspection import *  # noqa: F403
from bitmill.data.progress import with_progress  # noqa: F401
