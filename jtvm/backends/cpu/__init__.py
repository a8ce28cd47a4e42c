"""The CPU back end: LLVM objects, loaded with no linker and run on a pool of threads."""
