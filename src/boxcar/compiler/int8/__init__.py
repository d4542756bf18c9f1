"""Quantising a rewritten graph to INT8, as ONNX with Q/DQ nodes."""
