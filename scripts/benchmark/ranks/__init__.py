"""Data-parallel training on ranks of one core each."""
