"""A simple HTTP API, a web page and cameras, in front of the ensemble."""
