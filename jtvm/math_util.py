"""The gamma function's relatives, which are also in `jtvm`."""

from jtvm.ops import digamma, igamma, lgamma

__all__ = ["digamma", "igamma", "lgamma"]
