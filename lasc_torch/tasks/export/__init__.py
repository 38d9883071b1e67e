"""A fitted task as one torch module, and as an ONNX file."""
