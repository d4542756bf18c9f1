"""What each of boxcar's own layers costs."""
