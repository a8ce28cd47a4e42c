"""The sums of products in a kernel, taken apart into their factors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import (
    Apply,
    Fold,
    Kernel,
    Literal,
    Load,
    Operand,
    Position,
    Renaming,
    Value,
    needed_by,
)


@dataclass(frozen=True)
class Factor:
    """The last of `values` is the factor, which changes along the loops `axes`."""

    values: tuple[Value, ...]
    axes: frozenset[int]

    @property
    def loads(self) -> list[Load]:
        """The one that changes along the most loops comes first."""
        loads = (value for value in self.values if isinstance(value, Load))
        return sorted(loads, key=lambda load: -len(load.offset.axes))


@dataclass(frozen=True)
class Terms:
    """The value `fold` sums the product of two factors, wherever all of `mask` hold."""

    kernel: Kernel
    fold: int
    factors: tuple[Factor, ...]
    mask: tuple[Expr, ...]

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(self.kernel.lengths)

    @property
    def dtype(self) -> str:
        return self.kernel.values[self.fold].dtype

    def rank_in(self, load: Load, stride: int) -> int:
        """A stride in memory, as one in the row-major order that the program sees."""
        return _row_major_stride(self.kernel.operands[load.operand], abs(stride))


def _row_major_stride(operand: Operand, stride: int) -> int:
    digits = operand.layout.digits if operand.layout else ()
    for n, (extent, step) in enumerate(digits):
        if step <= stride < step * extent:
            return stride // step * math.prod(inner for inner, _ in digits[n + 1 :])
    return stride


def unmasked(values: tuple[Value, ...], number: int) -> tuple[int, tuple[Expr, ...]]:
    """The value under `select(condition, value, 0)`, and the conditions."""
    conditions: tuple[Expr, ...] = ()
    while isinstance(value := values[number], Apply) and value.op == "select":
        condition, _, otherwise = (values[n] for n in value.args)
        if not isinstance(condition, Position) or otherwise != Literal(value.dtype, 0):
            break
        conditions += expr.conjuncts(condition.index)
        number = value.args[1]
    return number, conditions


def extracted(values: tuple[Value, ...], root: int) -> tuple[Value, ...]:
    """The root and what it reads, numbered from zero."""
    needed = needed_by(values, [root], through_folds=False)
    renaming = Renaming({old: new for new, old in enumerate(needed)})
    return tuple(renaming.value(values[n]) for n in needed)


def terms_of(kernel: Kernel) -> Iterator[Terms]:
    if kernel.is_scatter or not all(extent.is_const and extent.const for extent in kernel.extents):
        return
    for number in kernel.folds:
        fold = kernel.values[number]
        assert isinstance(fold, Fold)
        if fold.combine != "add" or kernel.value_passes[number] > 1:
            continue
        source, mask = unmasked(kernel.values, fold.source)
        product = kernel.values[source]
        if not isinstance(product, Apply) or product.op != "multiply":
            continue
        first, second = (kernel.value_axes[n] for n in product.args)
        if first == second or any(kernel.values[n].dtype != fold.dtype for n in product.args):
            continue
        factors = (Factor(extracted(kernel.values, n), kernel.value_axes[n]) for n in product.args)
        terms = Terms(kernel, number, tuple(factors), mask)
        if all(factor.loads for factor in terms.factors):
            yield terms
