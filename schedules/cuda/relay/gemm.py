"""Fits the loops of a batch of products to strided matrices, with the fewest calls and copies."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jtvm.ir import expr
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.expr import TRUE, Expr
from jtvm.schedules.cuda.relay.tensors import (
    Place,
    input_dtype,
    narrowed,
    plain_load,
    plain_store,
    result_dtype,
)
from jtvm.schedules.loops import memory_order
from jtvm.schedules.patterns.products import Products
from jtvm.schedules.patterns.roles import Loops
from jtvm.schedules.patterns.terms import Terms
from jtvm.schedules.staging import Stager, is_fixed

# A GPU moves about this much in the time that one more launch takes.
_LAUNCH_BYTES = 4 << 20

# Those of a, b and the result. None for one that goes through a temporary.
Offsets = Sequence[Expr | None]


class Strides(NamedTuple):
    """In elements. That from row to row, or that from column to column, is 1."""

    batches: tuple[int, ...]
    row: int
    column: int


@dataclass(frozen=True)
class Gemm:
    """`c = a @ b` at each point of the `batches`. One call does the last of these loops."""

    dtype: str
    result_dtype: str
    batches: tuple[int, ...]
    rows: int
    depth: int
    columns: int
    strides: tuple[Strides, ...]


class Fit(NamedTuple):
    """The loops of each axis, which walk all of `offsets` as one. `cost` is in bytes moved."""

    cost: int
    offsets: Offsets
    batches: tuple[Loops, ...]
    rows: Loops
    depth: Loops
    columns: Loops

    @property
    def matrices(self) -> tuple[tuple[Loops, Loops], ...]:
        return (self.rows, self.depth), (self.depth, self.columns), (self.rows, self.columns)


def _step(offset: Expr, loops: Loops) -> int:
    return offset.stride(loops[-1]) or 0


def _start_of(offset: Expr) -> Expr:
    return Expr({a: n for a, n in offset.terms.items() if a.op != "axis"}, offset.const)


def _is_strided(offset: Expr) -> bool:
    is_forward = all(n > 0 for atom, n in offset.terms.items() if atom.op == "axis")
    return is_forward and is_fixed(_start_of(offset))


class _Fitter:
    def __init__(self, terms: Terms, products: Products, itemsize: int) -> None:
        self._kernel, self._products, self._itemsize = terms.kernel, products, itemsize
        self._sources = [factor.loads[0].offset for factor in (products.a, products.b)]
        axes = (products.a.axes, products.b.axes, terms.kernel.kept)
        self._bytes = [terms.kernel.volume(loops) * itemsize for loops in axes]

    def _merged(self, loops: Loops, fixed: Sequence[Expr]) -> list[Loops]:
        groups: list[Loops] = []
        for n in memory_order(self._kernel, loops, [*fixed, *self._sources]):
            extent = self._kernel.volume([n])
            if groups and all(_step(x, groups[-1]) == _step(x, (n,)) * extent for x in fixed):
                groups[-1] += (n,)
            else:
                groups.append((n,))
        return groups

    def _is_matrix(self, offset: Expr, sides: tuple[Loops, Loops]) -> bool:
        return any(
            _step(offset, inner) == 1 and _step(offset, outer) >= self._kernel.volume(inner)
            for outer, inner in (sides, sides[::-1])
        )

    def _cost(self, fit: Fit) -> int:
        """A matrix that a batch shares is read again for each product."""
        counts = list(map(self._kernel.volume, fit.batches))
        elements = sum(self._kernel.volume(outer + inner) for outer, inner in fit.matrices)
        copied = (n for n, offset in zip(self._bytes, fit.offsets, strict=True) if offset is None)
        return (
            math.prod(counts[:-1]) * _LAUNCH_BYTES
            + math.prod(counts) * elements * self._itemsize
            + sum(_LAUNCH_BYTES + 2 * nbytes for nbytes in copied)
        )

    def fits(self, offsets: Offsets) -> Iterator[Fit]:
        """Rows or columns that do not merge are a batch, in which the other factor stays."""
        products, fixed = self._products, [x for x in offsets if x is not None]
        batch, rows, depth, columns = (
            self._merged(loops, fixed)
            for loops in (products.batch, products.rows, products.depth, products.columns)
        )
        for row, column in itertools.product(rows, columns) if len(depth) == 1 else ():
            others = (loops for loops in (*batch, *rows, *columns) if loops not in (row, column))
            batches = tuple(sorted(others, key=self._kernel.volume))
            fit = Fit(0, offsets, batches, row, depth[0], column)
            pairs = zip(offsets, fit.matrices, strict=True)
            if all(x is None or self._is_matrix(x, sides) for x, sides in pairs):
                yield fit._replace(cost=self._cost(fit))


def best_fit(terms: Terms, products: Products, dtype: str, result: Expr | None) -> Fit:
    """`result` is the offset at which the library may write, if there is one."""
    loads = (plain_load(terms.kernel, x.values, dtype) for x in (products.a, products.b))
    offsets = [*(load.offset if load else None for load in loads), result]
    choices = [(x, None) if x is not None and _is_strided(x) else (None,) for x in offsets]
    fitter = _Fitter(terms, products, ITEMSIZE[dtype])
    fits = (fit for kept in itertools.product(*choices) for fit in fitter.fits(kept))
    return min(fits, key=lambda fit: fit.cost)


def staged_gemm(
    stager: Stager, terms: Terms, products: Products, arch: int
) -> tuple[Gemm, list[Place]]:
    kernel, extents, dtype = terms.kernel, terms.extents, input_dtype(terms, arch)
    written = result_dtype(terms, dtype)
    store = plain_store(terms, written)
    fit = best_fit(terms, products, dtype, store.offset if store else None)
    places, strides = [], []
    for factor, offset, sides in zip(
        (products.a, products.b, None), fit.offsets, fit.matrices, strict=True
    ):
        access = factor.loads[0] if factor else kernel.stores[0]
        operand = access.operand
        if offset is None:
            axes = factor.axes if factor else kernel.kept
            outer, inner = sorted(sides, key=lambda x: -abs(_step(access.offset, x)) or -math.inf)
            order = [n for loops in (*fit.batches, outer, inner) for n in loops if n in axes]
            offset = expr.position_among(order, extents)
            operand = stager.temporary(dtype if factor else written, kernel.volume(order))
            if factor:
                stager.copy(extents, narrowed(factor.values, dtype), operand, offset)
            else:
                stager.finish(terms.fold, operand, offset, TRUE)
        places.append(Place(operand, _start_of(offset)))
        steps = tuple(_step(offset, loops) for loops in fit.batches) or (0,)
        strides.append(Strides(steps, *(_step(offset, loops) for loops in sides)))
    batches = tuple(map(kernel.volume, fit.batches)) or (1,)
    rows, depth, columns = map(kernel.volume, (fit.rows, fit.depth, fit.columns))
    return Gemm(dtype, written, batches, rows, depth, columns, tuple(strides)), places
