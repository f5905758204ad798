"""From what the user typed to an experiment."""

from bitmill.experiment.schema import read_experiment

__all__ = ["read_experiment"]
