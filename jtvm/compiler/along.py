"""The stage of a scan or a sort: a nest whose one reduced loop is the row."""

from __future__ import annotations

from collections.abc import Callable

from jtvm.compiler import layouts
from jtvm.compiler.lowering import Lowering
from jtvm.compiler.nest import Nest, Refinement
from jtvm.graph.along import AlongAxis, Argsort, Scan
from jtvm.graph.node import Node
from jtvm.ir import expr
from jtvm.ir.kernel import Order, Prefix, Store
from jtvm.ir.layout import Layout


def nest_along(
    node: Node, buffer: int, lowering: Callable[[Nest], Lowering], chooses_layout: bool
) -> tuple[Nest, Layout | None]:
    """The nest that stores `node` in `buffer`, and the layout that it gives the buffer."""
    op = node.op
    assert isinstance(op, AlongAxis)
    nest, indices = Nest(node.shape, [op.axis]), list(expr.axes_of(node.shape))
    place = indices[op.axis]
    is_reversed = isinstance(op, Scan) and op.is_reversed
    if is_reversed:
        indices[op.axis] = -place + (node.shape[op.axis] - 1)
    source = lowering(nest).value(node.inputs[0], tuple(indices))
    if isinstance(op, Scan):
        nest.add(Prefix(node.dtype, op.combine, source, place))
    elif isinstance(op, Argsort):
        nest.add(Order(node.dtype, op.descending, source, place))

    loops = Refinement(nest.extents, nest.expressions())
    if len(loops.axes[op.axis].axes) > 1:
        loops = Refinement(nest.extents, ())
    nest = nest.refined(loops)
    (row,) = nest.reduced
    order = list(range(len(nest.extents)))
    if chooses_layout and isinstance(op, Scan):
        order = layouts.followed_order(nest, order)
    elif chooses_layout:
        # A sort has one row at hand at a time.
        order = [*layouts.followed_order(nest, nest.kept), row]
    layout, offset = layouts.dense(nest, order)
    if is_reversed:
        axes = list(expr.axes_of(nest.extents))
        axes[row] = -axes[row] + (nest.extents[row] - 1)
        offset = offset.substitute(axes)
    nest.stores.append(Store(buffer, len(nest.values) - 1, offset))
    return nest, layout
