"""Labelled images, and AP on them. `boxcar eval` reports it, and a build can choose by it."""
