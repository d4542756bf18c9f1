"""Where events go, one destination to a file."""
