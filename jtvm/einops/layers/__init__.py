"""The layers of einops, as modules."""
