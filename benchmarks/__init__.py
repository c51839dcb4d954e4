"""Measurements beside peers, on simulated data. `python -m benchmarks` runs them."""
