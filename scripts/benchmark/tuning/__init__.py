"""The benchmark of the tuner: `python -m scripts.benchmark.tuning`."""
