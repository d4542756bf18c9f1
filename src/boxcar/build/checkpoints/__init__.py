"""Exporting a training checkpoint as ONNX, with the user's own framework."""
