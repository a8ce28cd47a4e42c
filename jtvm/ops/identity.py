"""The identity matrix, with PyTorch's arguments. `init.eye` has Jittor's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.ops.initial import fresh
from jtvm.runtime.devices import DeviceLike
from jtvm.var.arguments import integer
from jtvm.var.promotion import DTypeLike

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def eye(n: int, m: int | None = None, *, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """Ones on the diagonal of `n` rows and `m` columns, or of a square."""
    shape = integer(n, "eye: n"), integer(n if m is None else m, "eye: m")
    return fresh.eye(shape, "float32" if dtype is None else dtype, device)
