"""Outputs described as data: new families and users' contracts share one decoder."""
