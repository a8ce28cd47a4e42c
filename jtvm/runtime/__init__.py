"""Runs pending graphs: the plan cache, the kernel cache and the executor."""
