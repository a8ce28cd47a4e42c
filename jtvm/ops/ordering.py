"""`argsort`, and reading the elements that its indices name."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from jtvm.errors import ArgumentError, DTypeError
from jtvm.graph import along, indexing
from jtvm.graph.indexing import IndexMap, index_map
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import INTEGERS, Shape, value_range
from jtvm.var.arguments import as_axis
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node
from jtvm.var.promotion import DTypeLike, dtype_name, index_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def argsort(
    x: Operand,
    dim: int = -1,
    descending: bool = False,
    dtype: DTypeLike = None,
    *,
    stable: bool = True,
) -> tuple[Var, Var]:
    """`(indices, values)` of a stable sort along `dim`, in which NaN is the largest value.

    The indices have `dtype`, which is int32 unless the axis is too long for that.
    """
    node = as_node(x)
    axis = as_axis("argsort", dim, node.shape)
    if not isinstance(descending, int | np.integer | np.bool_):
        raise ArgumentError(f"argsort: descending is True or False, not {descending!r}")
    indices = along.argsort(node, axis, bool(descending), _index_type(dtype, node.shape[axis]))
    return wrap(indices), wrap(picked(node, axis, indices))


def _index_type(dtype: DTypeLike, length: int) -> str:
    name = index_dtype(length) if dtype is None else dtype_name(dtype)
    if name not in INTEGERS:
        raise DTypeError(f"argsort: dtype is that of the indices, and cannot be {name}")
    if length - 1 > value_range(name)[1]:
        raise DTypeError(f"argsort: {name} cannot hold the indices of an axis of size {length}")
    return name


def picked(x: Node, axis: int, indices: Node) -> Node:
    """`gather` with no range check: an index outside `x`, or a negative one, gives zero."""
    return indexing.reindex(x, _picking(indices.shape, x.shape, axis), 0, (indices,))


@lru_cache(OP_CACHE_SIZE)
def _picking(domain: Shape, shape: Shape, axis: int) -> IndexMap:
    axes = expr.axes_of(domain)
    return index_map(domain, shape, (*axes[:axis], expr.lookup(0, axes), *axes[axis + 1 :]))
