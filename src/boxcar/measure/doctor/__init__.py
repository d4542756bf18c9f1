"""What this machine offers boxcar, and whether each backend works on it."""
