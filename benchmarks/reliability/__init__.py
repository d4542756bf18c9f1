"""Faults, fuzzing and the regression check."""
