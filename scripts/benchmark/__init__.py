"""jtvm beside its peers on five training workloads. Run `python -m scripts.benchmark --help`."""
