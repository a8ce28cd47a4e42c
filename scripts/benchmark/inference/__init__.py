"""The benchmark of inference: `python -m scripts.benchmark.inference`."""
