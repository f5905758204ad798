"""Exchanges: how the users' gradients are combined."""
