"""ONNX Runtime: in a step on a CPU or a GPU, and through Triton's own backend for it."""
