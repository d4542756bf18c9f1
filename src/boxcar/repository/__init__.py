"""A model repository's files: configs, versions and step code."""
