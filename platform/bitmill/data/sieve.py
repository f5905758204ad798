from bitmill.data.splitting.sieve import *  # noqa: F403
