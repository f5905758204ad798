"""The claim about a way to train: a search and a confirmation over seeds."""
