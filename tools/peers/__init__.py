"""What boxcar is compared with. `python -m tools.compare_peers` runs them."""
