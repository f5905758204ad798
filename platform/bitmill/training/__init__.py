"""The experiment's schema and the one training loop."""
