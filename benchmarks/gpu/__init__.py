"""The server on a GPU, with PyTorch standing in for ONNX Runtime's CUDA provider."""
