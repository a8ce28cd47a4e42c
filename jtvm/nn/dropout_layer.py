"""Dropout."""

from __future__ import annotations

from jtvm import ops
from jtvm.errors import ArgumentError
from jtvm.nn.module import Module
from jtvm.var import Var, as_var


def _check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ArgumentError(f"dropout: p is a probability between 0 and 1, not {p}")


def dropout(x: Var, p: float = 0.5, is_train: bool = False) -> Var:
    """If `is_train`, zero each element with probability `p` and divide the rest by `1 - p`."""
    _check_probability(p)
    x = as_var(x)
    if not is_train or p == 0:
        return x
    gain = 1 / (1 - p) if p < 1 else 0.0
    return ops.ternary(ops.rand_like(x, "float32") >= p, x * gain, 0.0)


class Dropout(Module):
    """Zeroes each element with probability `p`, and divides the rest by `1 - p`.

    Unlike other layers it starts in inference mode, where it does nothing: call `train()`.
    """

    def __init__(self, p: float = 0.5, is_train: bool = False) -> None:
        _check_probability(p)
        self.p = p
        self.is_train = is_train

    def execute(self, input: Var) -> Var:
        return dropout(input, self.p, self.is_train)
