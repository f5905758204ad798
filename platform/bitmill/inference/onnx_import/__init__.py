"""Anyone's ONNX classifier as a model: run by onnxruntime, and brought into torch."""
