"""Training the runs that a search proposes: hosts, attempts, restarts and signals."""
