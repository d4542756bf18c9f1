"""A pipeline: its YAML file, and building its second stages."""
