"""Questions about index maps, and their composition."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

from jtvm.graph.indexing import IndexMap, Reindex, index_map
from jtvm.graph.node import Node
from jtvm.graph.shapes import Broadcast
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ir.expr import Expr
from jtvm.ir.sizes import typical

# Past this, a composed map costs more to compute, and to simplify, than a copy of the tensor.
LONGEST_INDEX_TEXT = 1500


def size_of(node: Node) -> int:
    return math.prod(node.shape)


def typical_size(node: Node) -> int:
    """For choices that affect only speed. `size_of` may be known only at run time."""
    size: int = typical(math.prod(node.shape))
    return size


def plain_view(node: Node) -> Reindex | None:
    """The node's operator, if it is a reindex that reads no extras."""
    return node.op if isinstance(node.op, Reindex) and len(node.inputs) == 1 else None


@lru_cache(OP_CACHE_SIZE)
def of_reshape(source: Shape, shape: Shape) -> IndexMap:
    return index_map(
        shape, source, expr.unflatten(expr.flatten(expr.axes_of(shape), shape), source)
    )


@lru_cache(OP_CACHE_SIZE)
def of_broadcast(op: Broadcast) -> IndexMap:
    kept = (
        x for n, x in enumerate(expr.axes_of(op.shape)) if n not in op.axes and op.shape[n] != 1
    )
    indices = tuple(expr.ZERO if extent == 1 else next(kept) for extent in op.source)
    return index_map(op.shape, op.source, indices)


def changed(mapping: IndexMap, change: Callable[[Expr], Expr]) -> IndexMap:
    indices = tuple(map(change, mapping.indices))
    return index_map(mapping.domain, mapping.target, indices, change(mapping.valid))


@lru_cache(OP_CACHE_SIZE)
def through(indices: tuple[Expr, ...], domain: Shape, inner: IndexMap) -> IndexMap:
    """The map from `domain` that applies `inner` at `indices`."""
    composed = tuple(index.substitute(indices) for index in inner.indices)
    return index_map(domain, inner.target, composed, inner.valid.substitute(indices))


def is_reshape(mapping: IndexMap) -> bool:
    same_size = math.prod(mapping.domain) == math.prod(mapping.target)
    return same_size and mapping.indices == of_reshape(mapping.target, mapping.domain).indices


def text_length(mapping: IndexMap) -> int:
    return sum(len(x.text) for x in (*mapping.indices, mapping.valid))


def used_axes(mapping: IndexMap) -> frozenset[int]:
    return mapping.valid.axes.union(*(index.axes for index in mapping.indices))


def linear_axes(mapping: IndexMap) -> set[int]:
    return {atom.data[0] for x in mapping.indices for atom in x.terms if atom.op == "axis"}


def reads_per_element(mapping: IndexMap) -> float:
    """About how often a gather by the map reads an element that it reads at all."""
    used = used_axes(mapping)
    domain: list[int] = list(map(typical, mapping.domain))
    repeats = math.prod(extent for n, extent in enumerate(domain) if n not in used)
    if all(
        len(index.axes) <= 1 and all(a.op in ("axis", "arg") for a in index.terms)
        for index in mapping.indices
    ):
        return repeats
    return max(repeats, math.prod(domain) / max(int(typical(math.prod(mapping.target))), 1))


def slides(index: Expr) -> bool:
    """Whether the index is that of overlapping windows: a position plus a tap."""
    steps = [(abs(n), atom.high) for atom, n in index.terms.items() if atom.op == "axis"]
    reach = sum(step * last for step, last in steps)
    return bool(typical(math.prod(last + 1 for _, last in steps) - reach) > 1)


def colliding_axes(mapping: IndexMap) -> set[int]:
    """The loops along which two values may meet in one element. Threads can share the others."""
    separate = set()
    for index in mapping.indices:
        moving = [atom for atom in index.terms if atom.op != "arg"]
        if len(moving) == 1 and moving[0].op == "axis":
            separate.add(moving[0].data[0])
    return set(range(len(mapping.domain))) - separate
