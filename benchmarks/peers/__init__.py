"""What boxcar is compared with. `python -m benchmarks against_peers` runs them."""
