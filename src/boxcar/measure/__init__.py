"""`boxcar probe` and `boxcar bench`."""
