"""The detector families, one to a file, and working out which one an export belongs to."""
