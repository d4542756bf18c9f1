"""`boxcar detect`: it sends many files to a detector, and writes the results as they arrive."""
