"""Detectors that take text prompts: writing their graphs, and encoding phrases in a build."""
