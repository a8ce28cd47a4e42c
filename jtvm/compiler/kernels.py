"""Cuts a finished nest loose from its plan: a `Kernel` numbers its own operands and arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from jtvm.compiler.fusion import Group
from jtvm.compiler.plan import BufferSpec, Step
from jtvm.ir import expr
from jtvm.ir.expr import Atom, Expr
from jtvm.ir.kernel import (
    Contraction,
    Kernel,
    Load,
    Operand,
    Renaming,
    Scalar,
    Value,
    needed_by,
    sources_of_all,
)


def step_for(group: Group, specs: Sequence[BufferSpec], wanted: Collection[int]) -> Step | None:
    """The group's kernel, which stores only the `wanted` buffers. None if it has none of them."""
    nest = group.nest
    stores = [store for store in nest.stores if store.operand in wanted]
    if not stores:
        return None
    needed = needed_by(nest.values, sources_of_all(stores), through_folds=True)
    numbers = {old: new for new, old in enumerate(needed)}
    operands: dict[int, int] = {}
    slots: dict[int, int] = {}

    def local_argument(atom: Atom, _: tuple[Expr, ...]) -> Expr | None:
        if atom.op != "arg":
            return None
        return expr.argument(slots.setdefault(atom.data[0], len(slots)), *atom.data[1:])

    renaming = Renaming(numbers, lambda x: x.rewrite(local_argument) if "arg(" in x.text else x)
    values: list[Value] = []
    for value in (renaming.value(nest.values[n]) for n in needed):
        if isinstance(value, Load):
            value = dataclasses.replace(
                value, operand=operands.setdefault(value.operand, len(operands))
            )
        elif isinstance(value, Scalar):
            value = Scalar(value.dtype, slots.setdefault(value.slot, len(slots)))
        values.append(value)
    own_stores = tuple(
        dataclasses.replace(
            renaming.store(s), operand=operands.setdefault(s.operand, len(operands))
        )
        for s in stores
    )
    contraction = None
    if (old := nest.contraction) and old.fold in numbers:
        contraction = Contraction(
            numbers[old.fold], numbers[old.rows], numbers[old.columns], old.axis
        )
    kernel = Kernel(
        tuple(map(expr.const, nest.extents)),
        tuple(sorted(nest.reduced)),
        tuple(Operand(specs[b].dtype, specs[b].size, specs[b].layout) for b in operands),
        tuple(values),
        own_stores,
        len(slots),
        contraction,
    )
    options = tuple(sorted(group.options.items()))
    places = sorted(group.places, key=lambda place: (-group.places[place], place))
    return Step(kernel, tuple(operands), tuple(slots), options, tuple(places))
