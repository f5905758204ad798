"""Gradient codecs, their wire format, error feedback and aggregation. Only `hook` needs torch."""
