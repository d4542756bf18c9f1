"""`boxcar doctor`: what this machine has, and whether each backend works on it."""
