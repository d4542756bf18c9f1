"""`boxcar detect`: many files in, results written as they come."""
