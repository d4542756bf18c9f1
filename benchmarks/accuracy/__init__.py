"""boxcar's answers, against those of other programs."""
