"""Layers that leave the values alone."""

from __future__ import annotations

from typing import TypeVar

from jtvm import ops
from jtvm.nn.module import Module
from jtvm.var import Var

T = TypeVar("T")


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, both included."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = start_dim
        self.end_dim = end_dim

    def execute(self, x: Var) -> Var:
        return ops.flatten(x, self.start_dim, self.end_dim)


class Identity(Module):
    """Returns its input. It ignores its arguments, so it can stand in for any layer."""

    def execute(self, input: T) -> T:
        return input


def identity(input: T) -> T:
    """The input itself."""
    return input
