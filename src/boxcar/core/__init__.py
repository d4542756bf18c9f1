"""Values that every package shares, and the few helpers that they all need."""
