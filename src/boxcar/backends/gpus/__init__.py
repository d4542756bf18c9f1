"""Finding the NVIDIA GPUs that this process may use."""
