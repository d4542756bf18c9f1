"""From an ONNX file to a Triton model repository."""
