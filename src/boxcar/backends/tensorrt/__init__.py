"""TensorRT, through Triton's backend for plans."""
