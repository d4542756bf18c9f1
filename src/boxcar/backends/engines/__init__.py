"""Making a graph ready for the GPU at hand, checking the result, and keeping it."""
