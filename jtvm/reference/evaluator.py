"""Evaluates pending nodes without changing them, and without anything of the compiler."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from jtvm.graph.along import Argsort, Scan
from jtvm.graph.elementwise import BINARY, Elementwise
from jtvm.graph.host import HostCall
from jtvm.graph.indexing import ASSIGN, Check, Concat, IndexMap, Reindex, Scatter
from jtvm.graph.macros import Macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import Broadcast, Reduce, Reshape
from jtvm.graph.sources import Constant, Index
from jtvm.graph.transfer import Transfer
from jtvm.ir import evaluate as expressions
from jtvm.ir.dtypes import FLOATS, NUMPY, Number, Shape
from jtvm.ir.expr import Atom, Expr
from jtvm.reference.functions import Array, elementwise, narrowed, stable_order, widened


def evaluate(roots: Sequence[Node]) -> list[Array]:
    """The values of `roots`, each in an array of its own."""
    return [value.copy() for value in _evaluate(roots, {})]


def _evaluate(roots: Sequence[Node], values: dict[Node, Array]) -> list[Array]:
    stack = list(roots)
    with np.errstate(all="ignore"):
        while stack:
            node = stack[-1]
            operands = _factors(node) or node.inputs
            if missing := [source for source in operands if source not in values]:
                stack += missing
                continue
            stack.pop()
            if node not in values:
                values[node] = _value(node, [values[source] for source in operands])
    return [values[root] for root in roots]


def _factors(node: Node) -> tuple[Node, ...]:
    """The two factors of a sum of products, which is evaluated whole to save its memory."""
    if isinstance(node.op, Reduce) and node.op.combine == "add":
        (product,) = node.inputs
        if product.op is BINARY["multiply"]:
            return product.inputs
    return ()


def _value(node: Node, operands: list[Array]) -> Array:
    if node.buffer is not None:
        return np.asarray(node.buffer.to_numpy(node.shape))
    match node.op:
        case Constant(value=value):
            number = node.args[0] if value is None else value
            return np.broadcast_to(_scalar(number, node.dtype), node.shape)
        case Index(expression=expression):
            return narrowed(_on_grid(expression, node.shape, operands, node.args), node.dtype)
        case Elementwise(name=name):
            return elementwise(name, operands, node.dtype)
        case Broadcast(axes=axes):
            kept = [1 if n in axes else extent for n, extent in enumerate(node.shape)]
            return np.broadcast_to(operands[0].reshape(kept), node.shape)
        case Reshape() | Transfer():
            return operands[0].reshape(node.shape)
        case Reduce() as op:
            return narrowed(_reduce(op, operands, node.dtype).reshape(node.shape), node.dtype)
        case Reindex(map=mapping, fill=fill):
            valid, places = _places(mapping, operands[1:], node.args)
            result = np.full(node.shape, _scalar(fill, node.dtype))
            result[valid] = operands[0][places]
            return result
        case Scatter() as op:
            return narrowed(_scatter(op, operands, node), node.dtype)
        case Scan() as op:
            return narrowed(_scan(op, widened(operands[0]), node.dtype), node.dtype)
        case Argsort() as op:
            return stable_order(widened(operands[0]), op.axis, op.descending).astype(node.dtype)
        case Macro(result=Node() as result, parameters=parameters):
            return _evaluate([result], dict(zip(parameters, operands, strict=True)))[0]
        case HostCall() as call:
            outputs = [np.zeros(shape, NUMPY[dtype]) for shape, dtype in call.signature]
            call.fill([operand.copy() for operand in operands], outputs)
            return np.asarray(outputs[node.args[0]])
        case Concat(axis=axis):
            return np.concatenate(operands, axis)
        case Check() as op:
            if operands[0].size:
                op.verify(int(operands[0].min()), int(operands[0].max()), node.args[0])
            return operands[0]
    raise NotImplementedError(f"no reference for {node}")


def _scalar(number: Number, dtype: str) -> Array:
    if dtype in FLOATS:
        return narrowed(np.array(float(number)), dtype)
    return np.array(number, NUMPY[dtype])


def _accumulator(dtype: str) -> str:
    return "float64" if dtype in FLOATS else dtype


def _reduce(op: Reduce, operands: list[Array], dtype: str) -> Array:
    arrays = [widened(operand) for operand in operands]
    if len(arrays) == 1:
        return np.asarray(getattr(np, op.combine).reduce(arrays[0], op.axes, _accumulator(dtype)))
    letters = string.ascii_letters[: len(op.source)]
    kept = "".join(letter for n, letter in enumerate(letters) if n not in op.axes)
    formula = f"{letters},{letters}->{kept}"
    return np.asarray(np.einsum(formula, *arrays, dtype=NUMPY[_accumulator(dtype)]))


def _scan(op: Scan, x: Array, dtype: str) -> Array:
    flipped = (op.axis,) if op.is_reversed else ()
    totals = getattr(np, op.combine).accumulate(np.flip(x, flipped), op.axis, _accumulator(dtype))
    return np.asarray(np.flip(totals, flipped))


def _scatter(op: Scatter, operands: list[Array], node: Node) -> Array:
    base, values, *extras = operands
    valid, places = _places(op.map, extras, node.args)
    result = widened(base).astype(_accumulator(node.dtype))
    if op.combine == ASSIGN:
        result[places] = widened(values[valid])
    else:
        getattr(np, op.combine).at(result, places, widened(values[valid]))
    return result


def _places(
    mapping: IndexMap, extras: Sequence[Array], args: Sequence[int]
) -> tuple[Array, tuple[Array, ...]]:
    """Where the map is valid, and the indices that it gives there."""
    valid = _on_grid(mapping.valid, mapping.domain, extras, args) != 0
    grids = (_on_grid(index, mapping.domain, extras, args) for index in mapping.indices)
    return valid, tuple(grid[valid] for grid in grids)


def _on_grid(x: Expr, shape: Shape, extras: Sequence[Array], args: Sequence[int]) -> Array:
    coordinates = np.indices(shape, sparse=True)

    def variable(atom: Atom, indices: list[Any]) -> Any:
        if atom.op == "axis":
            return coordinates[atom.data[0]]
        if atom.op == "arg":
            return args[atom.data[0]]
        extra, is_float = widened(extras[atom.data[0]]), atom.data[1]
        if not extra.size:
            return 0
        # A read outside the extra is either not reached, or reported by its check.
        inside = tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, extra.shape, strict=True))
        return extra[inside].astype("float64" if is_float else "int64")

    return np.broadcast_to(expressions.evaluate(x, variable), shape)
