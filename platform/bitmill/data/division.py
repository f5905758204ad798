from bitmill.data.splitting.division import *  # noqa: F403
