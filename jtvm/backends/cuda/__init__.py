"""NVIDIA GPUs, through the driver's API. Nothing is loaded until a GPU is asked for."""
