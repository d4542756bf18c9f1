"""Finding, starting and supervising Triton."""
