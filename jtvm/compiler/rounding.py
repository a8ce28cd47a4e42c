"""Has a sum of products of half floats rounded where it ends, so that a library writes 16 bits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.compiler import products, views
from jtvm.compiler.views import plain_view, typical_size
from jtvm.graph import elementwise as ew
from jtvm.graph.elementwise import Elementwise
from jtvm.graph.macros import is_costly
from jtvm.graph.node import Node
from jtvm.graph.shapes import Reduce, Reshape
from jtvm.graph.sources import Index, is_literal
from jtvm.ir.dtypes import HALVES, is_plain_zero

if TYPE_CHECKING:
    from jtvm.compiler.simplify import Graph

_ADD = ew.BINARY["add"]


def is_widening(node: Node) -> bool:
    is_cast = isinstance(node.op, Elementwise) and node.op.name == "cast"
    return is_cast and node.dtype == "float32" and node.inputs[0].dtype in HALVES


def rounds_costly_work(node: Node) -> bool:
    """Whether a user's node is a layer's result, from the sum that it has in float32."""
    is_cast = isinstance(node.op, Elementwise) and node.op.name == "cast"
    if not is_cast or node.dtype not in HALVES:
        return False
    (source,) = node.inputs
    source = source.inputs[0] if source.op is _ADD else source
    while isinstance(source.op, Reshape):
        (source,) = source.inputs
    return source.op is not None and is_costly(source.op)


def _widened_from(node: Node, dtype: str) -> Node | None:
    """The half floats that the node is a view of."""
    while isinstance(node.op, Reshape) or plain_view(node):
        node = node.inputs[0]
    return node.inputs[0] if is_widening(node) and node.inputs[0].dtype == dtype else None


def _rounded_sum(graph: Graph, x: Node, dtype: str) -> Node | None:
    """The cast goes before the views and masks, where it covers the whole sum."""
    view = plain_view(x)
    if x in graph.pinned or (view and not is_plain_zero(view.fill)):
        return None
    if view or isinstance(x.op, Reshape):
        inner = _rounded_sum(graph, x.inputs[0], dtype)
        return inner and (graph.view(inner, view.map) if view else graph.reshape(inner, x.shape))
    if x.op is ew.SELECT and isinstance(x.inputs[0].op, Index) and is_literal(x.inputs[2], 0):
        inner = _rounded_sum(graph, x.inputs[1], dtype)
        zero = graph.literal(0, x.shape, dtype)
        return inner and graph.elementwise(ew.SELECT, (x.inputs[0], inner, zero), dtype)
    total = products.as_sum_of_products(graph, x) if isinstance(x.op, Reduce) else None
    if total is None or not all(_widened_from(factor, dtype) for factor in total.product.inputs):
        return None
    if not (total.is_contraction or any(views.slides(i) for m in total.maps for i in m.indices)):
        return None
    node = graph.cast(x, dtype)
    graph.rounded_sums.add(node)
    return node


def rounded(graph: Graph, x: Node, dtype: str) -> Node | None:
    """`x` in a half dtype, if it is such a sum. One that a bias is added to is rounded twice."""
    if x.op is not _ADD or x in graph.pinned:
        return _rounded_sum(graph, x, dtype)
    for total, other in (x.inputs, x.inputs[::-1]):
        bias = _widened_from(other, dtype)
        is_bias = bias is not None and typical_size(bias) <= max(map(int, x.shape))
        if is_bias and (narrow := _rounded_sum(graph, total, dtype)):
            wide = graph.cast(narrow, x.dtype)
            return graph.cast(graph.elementwise(_ADD, (wide, other), x.dtype), dtype)
    return None
