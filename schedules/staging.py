"""Cuts a relayed kernel into copies of its inputs, a library's call, and what follows the sum."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Apply, Kernel, Load, Operand, Renaming, Store, Value
from jtvm.schedules.loops import collapsed, inner_stores, keep_loops, pruned


def dense_offset(indices: Sequence[Expr], shape: Shape, order: Sequence[int]) -> Expr:
    """`order` has the outermost axis first."""
    return expr.flatten([indices[n] for n in order], [shape[n] for n in order])


def is_fixed(start: Expr) -> bool:
    """Whether it is known when the kernel is called."""
    return all(atom.op == "arg" for atom in start.terms)


class Stager:
    """`operands` are the kernel's and then the temporaries."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.operands = list(kernel.operands)
        self.before: list[Kernel] = []
        self.after: list[Kernel] = []

    def temporary(self, dtype: str, size: int) -> int:
        self.operands.append(Operand(dtype, size))
        return len(self.operands) - 1

    def copy(
        self, extents: Sequence[int], values: tuple[Value, ...], operand: int, offset: Expr
    ) -> None:
        """Stores the last of the values before the call, along the loops that `offset` has."""
        if (dtype := self.operands[operand].dtype) != values[-1].dtype:
            values += (Apply(dtype, "cast", (len(values) - 1,)),)
        copy = Kernel(
            tuple(map(expr.const, extents)),
            (),
            tuple(self.operands),
            values,
            (Store(operand, len(values) - 1, offset),),
            self.kernel.arguments,
        )
        self.before.append(collapsed(keep_loops(copy, sorted(offset.axes), extents)))

    def finish(self, fold: int, operand: int, offset: Expr, guard: Expr) -> None:
        """Runs the rest of the kernel after the call, with the operand in the fold's place."""
        kernel, dtype = self.kernel, self.kernel.values[fold].dtype
        total: list[Value] = [Load(self.operands[operand].dtype, operand, offset, guard)]
        if total[0].dtype != dtype:
            total.append(Apply(dtype, "cast", (fold,)))
        moved = Renaming([n + (len(total) - 1) * (n >= fold) for n in range(len(kernel.values))])
        values = (*kernel.values[:fold], *total, *map(moved.value, kernel.values[fold + 1 :]))
        rest = pruned(
            dataclasses.replace(
                kernel,
                operands=tuple(self.operands),
                values=values,
                stores=tuple(map(moved.store, kernel.stores)),
                contraction=None,
            )
        )
        if not rest.folds and not inner_stores(rest):
            rest = keep_loops(rest, rest.kept, rest.lengths)
        self.after.append(collapsed(rest))
