"""What a person runs from a clone."""
