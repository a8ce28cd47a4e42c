"""Products of a function's Jacobian with a vector."""

from jtvm.gradfunctional.functional import jvp, vjp

__all__ = ["jvp", "vjp"]
