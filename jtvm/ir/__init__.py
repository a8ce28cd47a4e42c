"""The vocabulary that all layers share: dtypes, index expressions, layouts and kernels."""
