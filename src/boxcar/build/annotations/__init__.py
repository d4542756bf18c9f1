"""Labelled images, and AP on them. The build chooses by it, and `boxcar eval` reports it."""
