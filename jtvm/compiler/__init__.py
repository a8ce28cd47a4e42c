"""Pure passes from a pending graph to a `Plan` of kernels and buffers."""
