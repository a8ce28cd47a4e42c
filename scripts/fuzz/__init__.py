"""A differential fuzzer: it draws whole programs, and runs them in jtvm and in PyTorch."""
