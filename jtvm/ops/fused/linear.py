"""The affine map of a fully connected layer."""

from __future__ import annotations

from jtvm.errors import DTypeError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reduce
from jtvm.ops.fused.precision import product_operands
from jtvm.var import Var, wrap
from jtvm.var.handle import sharded_among


def linear(x: Var, weight: Var, bias: Var | None = None) -> Var:
    """`x @ weight.T + bias`, from `[..., in]` to `[..., out]`, for a weight `[out, in]`."""
    try:
        nodes, dtype = (
            product_operands(x, weight) if bias is None else product_operands(x, weight, bias)
        )
    except DTypeError as error:
        result: Var = sharded_among(error, x, weight, bias)._linear(x, weight, bias)
        return result
    return wrap(ew.cast(_linear(nodes), dtype))


@macro
def _linear(rows: Node, matrix: Node, bias: Node | None = None) -> Node:
    if matrix.shape[1:] != rows.shape[-1:]:
        raise ShapeError(
            f"linear: an input of shape {list(rows.shape)} has {rows.shape[-1]} features and "
            f"needs a weight of shape [out, {rows.shape[-1]}], not {list(matrix.shape)}"
        )
    last = len(rows.shape) - 1
    batch_axes = tuple(range(last))
    terms = rows.shape[:last] + matrix.shape
    product = ew.mul(broadcast(rows, terms, (last,)), broadcast(matrix, terms, batch_axes))
    y = reduce("add", product, (last + 1,), terms[:-1])
    return y if bias is None else add_bias("linear", y, bias, last, batch_axes)


def add_bias(name: str, y: Node, bias: Node, axis: int, other_axes: tuple[int, ...]) -> Node:
    if bias.shape != (y.shape[axis],):
        raise ShapeError(f"{name}: the bias needs shape [{y.shape[axis]}], not {list(bias.shape)}")
    return ew.add(y, broadcast(bias, y.shape, other_axes))
