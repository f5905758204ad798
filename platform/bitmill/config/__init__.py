"""Experiment files, overrides, registries and plug-ins."""
