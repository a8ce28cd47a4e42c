"""Reading and writing through NumPy's subscripts."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from jtvm.errors import ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, shapes
from jtvm.graph.node import Node
from jtvm.ir.dtypes import Number, Shape
from jtvm.ops.subscript_map import parse_subscript
from jtvm.var.handle import Handle, Origin, rebind, wrap
from jtvm.var.operands import Operand, as_node, as_value, conform

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def getitem(x: Operand, slices: Any) -> Var:
    """`x[slices]`. The axes of index lists go where the first list stands."""
    node = as_node(x)
    mapping, extras, args = parse_subscript(node.shape, slices)
    result = wrap(indexing.reindex(node, mapping, 0, extras, args))
    if isinstance(x, Handle) and _only_integers(slices):
        result._origins = (Origin(weakref.ref(x), node.shape, args),)
        for var, shape, path in x._origins:
            result._origins += (Origin(var, shape, (path + args)[: len(shape)]),)
    return result


def _only_integers(key: Any) -> bool:
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is not int and not isinstance(item, np.integer):
            return False
    return True


def setitem(x: Operand, slices: Any, y: Operand) -> Var:
    """A new Var: `x` with `y`, cast and broadcast, in the place of `x[slices]`."""
    node = as_node(x)
    return wrap(_assigned(node, slices, as_value(y, node.dtype), check_now=False))


def assign_item(x: Handle, slices: Any, value: Operand) -> None:
    """`x[slices] = value`, which also changes the Vars that integers selected `x` from."""
    new_value = as_value(value, x._node.dtype)
    # Indices are checked before anything changes, so that a bad one leaves every Var as it was.
    result = _assigned(x._node, slices, new_value, check_now=True)
    changes = [(x, result)]
    key = slices if isinstance(slices, tuple) else (slices,)
    for reference, shape, path in x._origins:
        source = reference()
        if source is None or source._node.shape != shape:
            continue
        # One element has shape [1], an axis that its source does not have.
        place, written = (path, result) if len(path) == len(shape) else (path + key, new_value)
        changes.append((source, _assigned(source._node, place, written, check_now=True)))
    for var, node in changes:
        rebind(var, node)


def _assigned(base: Node, key: Any, value: Node | Number, check_now: bool) -> Node:
    if isinstance(key, Handle) and (key._node.dtype, key._node.shape) == ("bool", base.shape):
        # One value for a whole mask needs no count of the mask, and so no sync.
        is_single = not isinstance(value, Node) or math.prod(value.shape) == 1
        if is_single:
            return ew.select(key._node, _spread(value, base.shape, base.dtype), base)
    mapping, extras, args = parse_subscript(base.shape, key, check_now)
    values = _spread(value, mapping.domain, base.dtype)
    return indexing.scatter(indexing.ASSIGN, base, values, mapping, extras, args)


def _spread(value: Node | Number, shape: Shape, dtype: str) -> Node:
    if isinstance(value, Node) and value.shape != shape:
        leading, own = value.shape[: -len(shape)], value.shape[-len(shape) :]
        pairs = zip(reversed(own), reversed(shape), strict=False)
        if math.prod(leading) != 1 or any(have not in (1, want) for have, want in pairs):
            raise ShapeError(
                f"cannot assign a value of shape {list(value.shape)} to a selection of shape "
                f"{list(shape)}"
            )
        if leading:
            value = shapes.reshape(value, own)
    return conform(value, shape, dtype)
