"""Per device: the target, the compiler and loader of kernels, and memory."""
