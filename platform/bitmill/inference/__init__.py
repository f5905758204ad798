"""Networks in the forms that are shipped: ONNX files, and the XNOR engine."""
