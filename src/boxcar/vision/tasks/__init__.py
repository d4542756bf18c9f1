"""The kinds of result that a detector can give. Each is one file."""
