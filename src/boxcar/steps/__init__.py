"""What runs inside Triton's Python backend. Copied into every built repository."""
