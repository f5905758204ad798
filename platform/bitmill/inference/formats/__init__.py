"""The formats that a model is exported in, one to a module."""
