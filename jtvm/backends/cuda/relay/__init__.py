"""cuBLAS and cuDNN, which run a kernel's matrix product or convolution on a GPU."""
