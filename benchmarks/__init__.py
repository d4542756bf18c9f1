"""Every measurement that the docs quote. `python -m benchmarks` lists them."""
