"""`gather` and `scatter`: reading and writing along one axis, where an index Var says."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, shapes
from jtvm.graph.autodiff import Gradients, alias, composite
from jtvm.graph.indexing import ASSIGN, IndexMap, check_range, index_map
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, Number, Shape
from jtvm.ops.in_place import changeable
from jtvm.var.arguments import as_axis
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node, as_value, conform

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_REDUCTIONS = ("void", "add", "multiply", "maximum", "minimum")
_ON_BOOLS = {"add": "maximum", "multiply": "minimum"}


def gather(x: Operand, dim: int, index: Operand) -> Var:
    """`y[i, j, k] = x[i, index[i, j, k], k]` for `dim=1`. The result has the shape of `index`."""
    node = as_node(x)
    mapping, indices = _along("gather", node.shape, dim, as_node(index))
    return wrap(indexing.reindex(node, mapping, 0, (indices,)))


def scatter(x: Operand, dim: int, index: Operand, src: Operand, reduce: str = "void") -> Var:
    """A new Var: `x`, with `y[i, index[i, j, k], k] = src[i, j, k]` for `dim=1`.

    `src` is one number, or is cut to the shape of `index`. Of several values for one element the
    last stays, unless `reduce` is "add", "multiply", "maximum" or "minimum", which count `x` too.
    """
    if not isinstance(reduce, str) or reduce not in _REDUCTIONS:
        raise ArgumentError(f"scatter: reduce is one of {', '.join(_REDUCTIONS)}, not {reduce!r}")
    base, indices = as_node(x), as_node(index)
    if 0 in indices.shape:
        as_axis("scatter", dim, base.shape)
        return wrap(alias(base))
    mapping, indices = _along("scatter", base.shape, dim, indices)
    values = _cut_to(as_value(src, base.dtype), indices.shape, base.dtype)
    if reduce == "multiply" and base.dtype in FLOATS:
        return wrap(ew.mul(base, _products(mapping, values, indices)))
    if base.dtype == "bool":
        reduce = _ON_BOOLS.get(reduce, reduce)
    combine = ASSIGN if reduce == "void" else reduce
    return wrap(indexing.scatter(combine, base, values, mapping, (indices,)))


def scatter_(x: Var, dim: int, index: Operand, src: Operand, reduce: str = "void") -> Var:
    """Assign the result of `scatter` to `x`, and return `x`."""
    return changeable("scatter", x).assign(scatter(x, dim, index, src, reduce))


def _along(name: str, shape: Shape, dim: int, indices: Node) -> tuple[IndexMap, Node]:
    """The map from the positions of `indices` into `shape`, and the indices with their check."""
    axis = as_axis(name, dim, shape)
    mapping = _map_along(name, shape, axis, indices.shape)
    what = f"axis {axis} of shape {list(shape)} in {name}"
    return mapping, check_range(indices, -shape[axis], shape[axis] - 1, what)


@lru_cache(OP_CACHE_SIZE)
def _map_along(name: str, shape: Shape, axis: int, domain: Shape) -> IndexMap:
    others = (n for n in range(len(shape)) if n != axis)
    if len(domain) != len(shape) or any(domain[n] > shape[n] for n in others):
        raise ShapeError(
            f"{name}: an index of shape {list(domain)} does not fit shape {list(shape)}; it needs "
            f"as many axes, and may be longer only along axis {axis}"
        )
    axes = expr.axes_of(domain)
    given = expr.lookup(0, axes)
    position = expr.select(expr.non_negative(given), given, given + shape[axis])
    return index_map(domain, shape, (*axes[:axis], position, *axes[axis + 1 :]))


def _cut_to(source: Node | Number, shape: Shape, dtype: str) -> Node:
    if isinstance(source, Node) and source.shape != shape:
        own = source.shape
        if set(own) == {1}:
            source = shapes.reshape(source, (1,))
        elif len(own) == len(shape) and all(a >= b for a, b in zip(own, shape, strict=True)):
            source = indexing.reindex(source, index_map(shape, own, expr.axes_of(shape)))
        else:
            raise ShapeError(
                f"scatter: a source of shape {list(own)} does not cover an index of shape "
                f"{list(shape)}; it needs as many axes and none shorter, or one element"
            )
    return conform(source, shape, dtype)


def _products(mapping: IndexMap, factors: Node, indices: Node) -> Node:
    """The product of the factors that land on each element."""

    def forward(factors: Node, indices: Node) -> tuple[Node, tuple[Node, ...]]:
        return indexing.reindex_reduce("multiply", factors, mapping, (indices,)), (factors, indices)

    def backward(dout: Node, kept: tuple[Node, ...], wanted: Sequence[bool]) -> Gradients:
        factors, indices = kept

        def gathered(whole: Node) -> Node:
            return indexing.reindex(whole, mapping, 0, (indices,))

        others = ew.product_of_others(
            factors,
            lambda x: gathered(_products(mapping, x, indices)),
            lambda x: gathered(indexing.reindex_reduce("add", x, mapping, (indices,))),
        )
        return ew.mul(gathered(dout), others), None

    return composite(forward, backward, factors, indices)
