"""`boxcar detect` and `boxcar eval`, over files."""
