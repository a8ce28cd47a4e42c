"""Runs the kernels around a large batched product slice by slice, so that it stays in the cache.

Attention is the usual case, but nothing here knows it: a *score* is the result of any contraction
that is no smaller than its factors, or a buffer that later kernels make of one, row by row.
"""
