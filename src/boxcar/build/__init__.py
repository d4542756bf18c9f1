"""From a model's source and settings to a new version."""
