from bitmill.data.splitting.holding_out import *  # noqa: F403
