"""Ray Tune: the trials, and its schedulers, searchers, callbacks and results."""
