"""The first few positions of a stable sort, found without sorting the whole row."""

from __future__ import annotations

import math

from jtvm.graph import along, indexing, shapes
from jtvm.graph import elementwise as ew
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.sources import literal_like
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, Number, identity_of
from jtvm.ops.ordering import picked
from jtvm.var.promotion import index_dtype

# With smaller groups, or in a shorter row, too little is saved to pay for more kernels.
_LEAST_GROUP = 8
_LEAST_LENGTH = 256


def first_in_order(x: Node, axis: int, count: int, descending: bool) -> Node:
    """The first `count` indices of `argsort` along the axis."""
    length = x.shape[axis]
    if 0 in x.shape or not count or length < max(_LEAST_LENGTH, 4 * _LEAST_GROUP * count):
        order = along.argsort(x, axis, descending, index_dtype(length))
        return indexing.reindex(order, indexing.band(x.shape, axis, 0, count))
    return _first_by_groups((x,), axis, count, descending)


@macro
def _first_by_groups(axis: int, count: int, descending: bool, x: Node) -> Node:
    """The first `count` elements lie in the `count` groups of neighbours whose own first do.

    Those groups are searched in the row's order, so that equal elements keep theirs.
    """
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    # It makes the groups about as many as the elements that are searched.
    size = max(1 << round(math.log2(length / count) / 2), _LEAST_GROUP)
    filling = _last_value(x.dtype, descending)

    def members(groups: int, chosen: Node | None = None) -> Node:
        domain = (*before, groups, size, *after)
        axes = list(expr.axes_of(domain))
        member = axes.pop(axis + 1)
        axes[axis] = (expr.lookup(0, axes) if chosen else axes[axis]) * size + member
        mapping = indexing.index_map(domain, x.shape, tuple(axes))
        return indexing.reindex(x, mapping, filling, (chosen,) if chosen else ())

    leaders = _first_values(members(-(-length // size)), axis + 1, descending)
    best = first_in_order(leaders, axis, count, descending)
    chosen = picked(best, axis, along.argsort(best, axis, False, best.dtype))
    searched = shapes.reshape(members(count, chosen), (*before, count * size, *after))
    places = first_in_order(searched, axis, count, descending)

    step = literal_like(size, places)
    groups = picked(chosen, axis, ew.binary("floor_divide", places, step))
    group, member, step = (
        ew.cast(n, index_dtype(length)) for n in (groups, ew.binary("mod", places, step), step)
    )
    return ew.add(ew.mul(group, step), member)


def _last_value(dtype: str, descending: bool) -> Number:
    if descending:
        return identity_of("maximum", dtype)
    return math.nan if dtype in FLOATS else identity_of("minimum", dtype)


def _first_values(x: Node, axis: int, descending: bool) -> Node:
    """What a sort puts first. NaN is the largest value, and so is the least only among NaNs."""

    def folded(combine: str, terms: Node) -> Node:
        return shapes.reduce(combine, terms, (axis,), shapes.without(x.shape, (axis,)))

    if descending or x.dtype not in FLOATS:
        return folded("maximum" if descending else "minimum", x)
    is_nan = ew.is_nan(x)
    least = folded("minimum", ew.select(is_nan, literal_like(math.inf, x), x))
    return ew.select(folded("logical_and", is_nan), literal_like(math.nan, least), least)
