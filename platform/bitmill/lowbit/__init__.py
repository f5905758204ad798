"""Low-bit layers for any torch model."""
