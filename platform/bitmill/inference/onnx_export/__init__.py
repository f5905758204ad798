"""Writing a network as ONNX, with packed weights and integer kernels where it has low-bit layers."""

ABOUT_KEY = "bitmill"
"""Under which a file's metadata holds `Packed.about`."""
