"""Writing a network as ONNX, with packed weights and integer kernels where it has low-bit layers."""
