"""Counting the labels that a run uses."""

from bitmill.experiment.label_budget import label_counts

__all__ = ["label_counts"]
