"""How much arithmetic and memory traffic one call of a kernel stands for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from jtvm.ir.dtypes import FLOATS, ITEMSIZE
from jtvm.ir.kernel import ASSIGN, Apply, Fold, Kernel, Load, Prefix, Store

_MOVES = ("cast", "copy", "select")


class Work(NamedTuple):
    """An operator on floats counts once, `exp` too. An element counts once, however often used."""

    flops: int
    bytes_read: int
    bytes_written: int


def work_of(kernel: Kernel, turns: int = 1) -> Work:
    """A call in a sweep takes all its `turns`."""
    points = kernel.volume(range(len(kernel.extents)))
    flops = 0
    for value, axes in zip(kernel.values, kernel.value_axes, strict=True):
        if isinstance(value, Fold | Prefix) and value.dtype in FLOATS:
            flops += points
        elif isinstance(value, Apply) and value.dtype in FLOATS and value.op not in _MOVES:
            flops += kernel.volume(axes)
    for store in kernel.stores:
        if store.combine not in (None, ASSIGN) and kernel.operands[store.operand].dtype in FLOATS:
            flops += points
    loads = (value for value in kernel.values if isinstance(value, Load))
    return Work(flops * turns, _bytes(kernel, loads) * turns, _bytes(kernel, kernel.stores) * turns)


def _bytes(kernel: Kernel, accesses: Iterable[Load | Store]) -> int:
    touched: Counter[int] = Counter()
    for access in accesses:
        touched[access.operand] += kernel.volume(kernel.axes_of(access.offset))
    operands = ((kernel.operands[number], count) for number, count in touched.items())
    return sum(min(count, x.size or count) * ITEMSIZE[x.dtype] for x, count in operands)
