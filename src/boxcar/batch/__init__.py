"""The commands that run over files: `boxcar detect`, `eval` and `promote`."""
