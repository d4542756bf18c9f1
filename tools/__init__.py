"""Measuring scripts. Run one from the checkout as `python -m tools.NAME`."""
