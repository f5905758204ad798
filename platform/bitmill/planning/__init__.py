"""From what the user typed to runs that are known to be able to start."""
