"""The libraries that run a detector's graph inside a step. Each is one file."""
