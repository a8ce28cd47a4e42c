"""The products of tensors other than `matmul` and `einsum`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, shapes
from jtvm.graph.node import Node
from jtvm.ir.dtypes import HALVES
from jtvm.ops.arithmetic import multiply
from jtvm.ops.blending import add
from jtvm.ops.contracting import contract
from jtvm.ops.products import bmm
from jtvm.var.arguments import (
    Ints,
    as_axis,
    broadcast_shapes,
    checked_shape,
    distinct_axes,
    integer,
    integers,
)
from jtvm.var.handle import wrap
from jtvm.var.operands import Operand, as_node, as_number, as_var, conform
from jtvm.var.promotion import common_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def _paired(name: str, a: Node, b: Node, a_dims: Ints, b_dims: Ints) -> Var:
    """Summed over the pairs of axes. The other axes of `a` come before those of `b`."""
    left = distinct_axes(name, integers(a_dims, f"{name}: the axes"), a.shape)
    right = distinct_axes(name, integers(b_dims, f"{name}: the axes"), b.shape)
    if [a.shape[n] for n in left] != [b.shape[n] for n in right]:
        raise ShapeError(
            f"{name}: axes {list(left)} of shape {list(a.shape)} do not have the sizes of "
            f"axes {list(right)} of shape {list(b.shape)}"
        )
    partners = dict(zip(right, left, strict=True))
    a_labels = tuple(range(len(a.shape)))
    b_labels = tuple(partners.get(n, len(a.shape) + n) for n in range(len(b.shape)))
    output = tuple(label for label in a_labels + b_labels if label not in left)
    return wrap(contract(name, (a, b), (a_labels, b_labels), output), not output)


def tensordot(a: Operand, b: Operand, dims: int | Sequence[Ints] = 2) -> Var:
    """Summed over the last `dims` axes of `a` and the first of `b`, or over two lists of axes."""
    if isinstance(dims, Sequence):
        if len(dims) != 2:
            raise ArgumentError(f"tensordot: dims is a count or two lists of axes, not {dims!r}")
        return _paired("tensordot", as_node(a), as_node(b), *dims)
    count = integer(dims, "tensordot: dims")
    if count < 0:
        raise ArgumentError(f"tensordot: cannot sum over {count} axes")
    return _paired("tensordot", as_node(a), as_node(b), range(-count, 0), range(count))


def dot(a: Operand, b: Operand) -> Var:
    """NumPy's: summed over the last axis of `a`, and the last but one or the only axis of `b`."""
    if as_number(a) is not None or as_number(b) is not None:
        return multiply(a, b)
    right = as_node(b)
    return _paired("dot", as_node(a), right, -1, -min(len(right.shape), 2))


def outer(x: Operand, y: Operand) -> Var:
    """`x[i] * y[j]` for two vectors."""
    a, b = as_node(x), as_node(y)
    if len(a.shape) != 1 or len(b.shape) != 1:
        raise ShapeError(f"outer takes two vectors, not {list(a.shape)} and {list(b.shape)}")
    return _paired("outer", a, b, (), ())


def kron(a: Operand, b: Operand) -> Var:
    """The Kronecker product: a copy of `b` for each element of `a`, scaled by it."""
    nodes = as_node(a), as_node(b)
    rank = max(len(node.shape) for node in nodes)
    left, right = ((1,) * (rank - len(node.shape)) + node.shape for node in nodes)
    pairs = list(zip(left, right, strict=True))
    shape = checked_shape("kron", tuple(m * n for m, n in pairs))
    space = tuple(extent for pair in pairs for extent in pair)
    dtype = common_dtype(*(node.dtype for node in nodes))
    x, y = (
        shapes.broadcast(ew.cast(node, dtype), space, tuple(range(first, len(space), 2)))
        for node, first in zip(nodes, (1, 0), strict=True)
    )
    product = ew.binary("logical_and" if dtype == "bool" else "multiply", x, y)
    return wrap(shapes.reshape(product, shape))


def baddbmm(
    input: Operand, batch1: Operand, batch2: Operand, beta: float = 1, alpha: float = 1
) -> Var:
    """`beta * input + alpha * bmm(batch1, batch2)`. With a `beta` of 0, `input` is not read."""
    product = bmm(batch1, batch2)
    addend, shape = as_var(input, product), product._node.shape
    if broadcast_shapes("baddbmm", addend._node.shape, shape) != shape:
        raise ShapeError(f"baddbmm: cannot add {list(addend.shape)} to a product of {list(shape)}")
    if alpha != 1:
        product = product * alpha
    return product if beta == 0 else add(product, addend, alpha=None if beta == 1 else beta)


def cross(input: Operand, other: Operand, dim: int = -1) -> Var:
    """The cross products of the vectors of 3 elements along `dim`. The other axes broadcast."""
    nodes = as_node(input), as_node(other)
    shape = broadcast_shapes("cross", *(node.shape for node in nodes))
    axis = as_axis("cross", dim, shape)
    back = len(shape) - axis
    if any(len(node.shape) < back or node.shape[-back] != 3 for node in nodes):
        listed = " and ".join(str(list(node.shape)) for node in nodes)
        raise ShapeError(f"cross: axis {dim} must have 3 elements in both of {listed}")
    dtype = common_dtype(*(node.dtype for node in nodes))
    working = "float32" if dtype in HALVES else dtype
    a, b = (
        [indexing.reindex(whole, indexing.band(shape, axis, n, 1)) for n in range(3)]
        for whole in (conform(node, shape, working) for node in nodes)
    )
    parts = [ew.sub(ew.mul(a[i], b[j]), ew.mul(a[j], b[i])) for i, j in ((1, 2), (2, 0), (0, 1))]
    return wrap(ew.cast(indexing.concat(parts, axis), dtype))
