"""The ways to run a detector's graph."""
