from bitmill.data.splitting.kinship import *  # noqa: F403
