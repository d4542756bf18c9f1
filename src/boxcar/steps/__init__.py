"""What runs inside Triton's Python backend. Every built repository carries a copy."""
