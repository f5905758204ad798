from bitmill.data.splitting.numbered import *  # noqa: F403
