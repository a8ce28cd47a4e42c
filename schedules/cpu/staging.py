"""Where the tensors of a library's call lie on the CPU.

A library takes dense tensors. One that already lies so in an operand is not copied.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import TRUE, Expr
from jtvm.ir.kernel import Kernel, Load, Operand, Store
from jtvm.schedules.patterns import match_of
from jtvm.schedules.patterns.operations import Convolution, Input, Match, Matmul
from jtvm.schedules.staging import Stager, dense_offset, is_fixed


class Place(NamedTuple):
    """A tensor that starts at an element of an operand. `order` has its outermost axis first."""

    operand: int
    start: Expr
    order: tuple[int, ...]


@dataclass(frozen=True)
class Staging:
    """`operands` are the kernel's and then the temporaries. The result has the last of `places`."""

    operation: Matmul | Convolution
    operands: tuple[Operand, ...]
    before: tuple[Kernel, ...]
    places: tuple[Place, ...]
    after: tuple[Kernel, ...]


def _order_of(offset: Expr, indices: Sequence[Expr]) -> tuple[int, ...]:
    """The tensor's axes by falling stride. One that has none stays behind the one before it."""
    distances: list[float] = []
    for index in indices:
        strides = (abs(offset.stride(n) or 0) for n in index.axes)
        distances.append(min(strides, default=0) or (distances[-1] if distances else math.inf))
    return tuple(sorted(range(len(indices)), key=lambda n: -distances[n]))


def _place_of(access: Load | Store, indices: Sequence[Expr], shape: Shape) -> Place | None:
    """Where the tensor lies, if the access walks it densely."""
    order = _order_of(access.offset, indices)
    start = access.offset - dense_offset(indices, shape, order)
    is_whole = access.guard == expr.inside(indices, shape) == TRUE
    return Place(access.operand, start, order) if is_fixed(start) and is_whole else None


class _DenseStager(Stager):
    def __init__(self, kernel: Kernel, match: Match) -> None:
        super().__init__(kernel)
        self._match = match

    def _temporary(self, like: Expr, indices: Sequence[Expr], shape: Shape) -> tuple[Place, Expr]:
        """Room for a tensor in the order of the offset `like`, and the offset of its element."""
        operand = self.temporary(self._match.operation.dtype, math.prod(shape))
        order = _order_of(like, indices)
        return Place(operand, expr.ZERO, order), dense_offset(indices, shape, order)

    def _in_place(
        self, access: Load | Store, indices: Sequence[Expr], shape: Shape
    ) -> Place | None:
        has_dtype = self.operands[access.operand].dtype == self._match.operation.dtype
        return _place_of(access, indices, shape) if has_dtype else None

    def input(self, source: Input, shape: Shape) -> Place:
        last = source.values[-1]
        if isinstance(last, Load) and (place := self._in_place(last, source.indices, shape)):
            return place
        offsets = (value.offset for value in source.values if isinstance(value, Load))
        largest = max(offsets, key=lambda x: len(x.axes))
        place, offset = self._temporary(largest, source.indices, shape)
        self.copy(source.extents, source.values, place.operand, offset)
        return place

    def result(self, shape: Shape) -> Place:
        kernel, fold, indices = self.kernel, self._match.fold, self._match.indices
        first = kernel.stores[0]
        is_all = len(kernel.stores) == 1 and first.value == fold
        if is_all and (place := self._in_place(first, indices, shape)):
            return place
        place, offset = self._temporary(first.offset, indices, shape)
        self.finish(fold, place.operand, offset, expr.inside(indices, shape))
        return place


def staging_of(kernel: Kernel) -> Staging:
    match = match_of(kernel)
    assert match is not None
    stager, shapes = _DenseStager(kernel, match), match.operation.shapes
    places = (*map(stager.input, match.inputs, shapes), stager.result(shapes[-1]))
    return Staging(
        match.operation, tuple(stager.operands), tuple(stager.before), places, tuple(stager.after)
    )
