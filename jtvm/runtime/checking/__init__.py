"""The observers behind the flags `check_kernels` and `check_nan`."""
