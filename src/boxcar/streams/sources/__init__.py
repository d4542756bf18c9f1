"""Where a stream's frames come from."""
