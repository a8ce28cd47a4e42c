"""The benchmark of single operators: `python -m scripts.benchmark.operators`."""
