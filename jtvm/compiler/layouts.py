"""Chooses the order in memory of each result.

A contraction puts its vector loop innermost, which makes a convolution's result channels-last.
Every other result follows its largest input, so that order spreads through a network, forward and
backward, and nothing is transposed between layers.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jtvm.compiler.nest import Nest
from jtvm.compiler.plan import BufferSpec
from jtvm.ir import expr
from jtvm.ir.expr import Expr
from jtvm.ir.kernel import Load, axes_of_values, loads_of
from jtvm.ir.layout import Layout
from jtvm.ir.sizes import typical


def _following(offset: Expr, axes: Sequence[int]) -> list[int]:
    """`axes` by falling stride. One that has none stays behind the one before it."""
    keys: list[float] = []
    for n in axes:
        keys.append(abs(typical(offset.stride(n)) or 0) or (keys[-1] if keys else float("inf")))
    return [n for _, n in sorted(zip(keys, axes, strict=True), key=lambda pair: -pair[0])]


def followed_order(nest: Nest, axes: Sequence[int]) -> list[int]:
    """Row-major is what data has when nothing chose, so among equals any other order wins."""
    best, best_rank = list(axes), (0, False)
    for load in nest.loads():
        order = _following(load.offset, axes)
        rank = (nest.estimate(n for n in axes if n in load.offset.axes), order != list(axes))
        if rank > best_rank:
            best, best_rank = order, rank
    return best


def contraction_order(nest: Nest) -> list[int]:
    """A batch of matrices stays one. Otherwise the rows keep the order that they are read in."""
    contraction = nest.contraction
    assert contraction is not None
    others = [n for n in nest.kept if n != contraction.axis]
    axes = axes_of_values(nest.values, frozenset(nest.kept))
    loads = list(loads_of(nest.values, [contraction.rows]).values())
    if loads and len(set(others) - axes[contraction.columns]) > 1:
        others = _following(loads[0].offset, others)
    return [*others, contraction.axis]


def packed(
    nest: Nest, movable: Collection[int], specs: Sequence[BufferSpec]
) -> tuple[int, Layout | None] | None:
    """A constant column operand, and the layout in which the contraction reads it in order."""
    contraction = nest.contraction
    if contraction is None:
        return None
    columns, rows = nest.values[contraction.columns], nest.values[contraction.rows]
    if not isinstance(columns, Load) or columns.operand not in movable:
        return None
    offset = columns.offset
    axes = sorted(offset.axes, key=lambda n: -abs(offset.stride(n) or 0))
    whole = expr.position_among(axes, nest.extents)
    if offset != whole or nest.volume(axes) != specs[columns.operand].size:
        return None
    depth = [n for n in axes if n in nest.reduced]
    depth = _following(rows.offset, depth) if isinstance(rows, Load) else depth
    batch = [n for n in axes if n not in nest.reduced and n != contraction.axis]
    moved = expr.position_among([*batch, *depth, contraction.axis], nest.extents)
    return columns.operand, Layout.of((nest.extents[n], moved.stride(n) or 0) for n in axes)


def channels_last(nest: Nest, windows: Sequence[int], has_batch: bool) -> list[int]:
    """The order for a padded copy, whose loops `windows` are those that a window slides on."""
    order = followed_order(nest, nest.kept)
    channels = [n for n in order[has_batch:] if n not in windows]
    return (
        [n for n in order if n not in channels] + channels
        if nest.estimate(channels) >= 8
        else order
    )


def dense(nest: Nest, order: Sequence[int]) -> tuple[Layout | None, Expr]:
    """The layout in which the kept loops go in `order`, and the offset of a point in it."""
    offset = expr.position_among(order, nest.extents)
    return Layout.of((nest.extents[n], offset.stride(n) or 0) for n in sorted(order)), offset
