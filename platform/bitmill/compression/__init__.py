"""Gradient codecs, their wire format, error feedback and aggregation."""
