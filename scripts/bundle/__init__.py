"""Takes the CUDA tests and the benchmark to a GPU machine with no network.

It imports nothing but Python's own library: that machine has no TVM until the bundle is unpacked.
"""
