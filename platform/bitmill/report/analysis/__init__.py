"""What the run folders show: groups, baselines and verdicts."""
