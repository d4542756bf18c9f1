"""PyTorch in place of ONNX Runtime's CUDA provider, for a machine that has only PyTorch.

Everything else is real: Triton, the ingress, the steps, the graph and the check before serving.
"""
