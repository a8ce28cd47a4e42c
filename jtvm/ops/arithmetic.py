"""The binary operators: their operands are promoted, then broadcast."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, DTypeError
from jtvm.graph import elementwise as ew
from jtvm.graph.elementwise import BINARY, COMPARISONS
from jtvm.graph.node import Node, apply
from jtvm.graph.shapes import stretch
from jtvm.graph.sources import constant, literal_like
from jtvm.ir.dtypes import FLOATS, HALVES, INTEGERS, ITEMSIZE, Number
from jtvm.var.arguments import broadcast_shapes
from jtvm.var.handle import Handle, part_by_part, wrap
from jtvm.var.headroom import suits_float16, with_headroom
from jtvm.var.operands import Operand, Operands, conform, fits, fitted, operands_of
from jtvm.var.promotion import common_dtype, float_for, working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_OF_BOOLS = {"add": "logical_or", "multiply": "logical_and"}
_COUNTING = ("floor_divide", "mod", "pow", "left_shift", "right_shift")
_ALIASES = {"sub": "subtract", "mul": "multiply", "div": "divide", "max": "maximum"}
_ALIASES |= {"min": "minimum", "sum": "add", "prod": "multiply", "product": "multiply"}

# The dtypes for which an operator is one node of the graph, with no cast before or after.
_DIRECT = {name: op.takes for name, op in BINARY.items()}
_DIRECT |= {"floor_divide": INTEGERS, "pow": frozenset()}
_FULL_FLOATS = FLOATS - HALVES
_FAR_REACHING = FLOATS - {"float16"}


def binary_node(name: str, a: Operand, b: Operand) -> Node:
    """The operator's node. The common cases come first, and need no promotion."""
    op = BINARY[name]
    if isinstance(a, Handle):
        x = a._node
        dtype = x.dtype
        if dtype in _DIRECT[name]:
            if isinstance(b, Handle):
                y = b._node
                if y.dtype == dtype:
                    if x.shape != y.shape:
                        shape = broadcast_shapes(name, x.shape, y.shape)
                        x, y = stretch(x, shape), stretch(y, shape)
                    return apply(op, (x, y), x.shape, op.dtype or dtype)
            elif (type(b) is float or type(b) is int) and (
                dtype in _FAR_REACHING or (dtype == "float16" and suits_float16(b))
            ):
                y = constant(fitted(b, dtype), x.shape, dtype)
                return apply(op, (x, y), x.shape, op.dtype or dtype)
        elif name == "pow" and type(b) is int and b == 2 and dtype in _FULL_FLOATS:
            return ew.mul(x, x)
    elif (type(a) is float or type(a) is int) and isinstance(b, Handle):
        y = b._node
        dtype = y.dtype
        is_held = dtype in _FAR_REACHING or (dtype == "float16" and suits_float16(a))
        if is_held and dtype in _DIRECT[name]:
            x = constant(fitted(a, dtype), y.shape, dtype)
            return apply(op, (x, y), y.shape, op.dtype or dtype)
    return _promoted(name, operands_of(name, a, b))


def _promoted(name: str, operands: Operands) -> Node:
    dtype = _working_dtype(name, operands)
    operands = Operands(operands.values, operands.shape, dtype)
    if name in COMPARISONS:
        return _compared(name, operands)
    if dtype == "bool":
        name = _OF_BOOLS.get(name, name)
    if name == "floor_divide" and dtype in FLOATS:
        dtype = f"int{8 * ITEMSIZE[dtype]}"
    return ew.cast(_applied(name, with_headroom(name, operands)), dtype)


def _applied(name: str, operands: Operands) -> Node:
    (a, b), shape, dtype = operands
    x = conform(a, shape, dtype)
    if name == "pow" and not isinstance(b, Node) and (simple := _simple_power(x, b)):
        return simple
    return ew.binary(name, x, conform(b, shape, dtype))


def _compared(name: str, operands: Operands) -> Node:
    result = _applied(name, operands)
    for position, value in enumerate(operands.values):
        if isinstance(value, Node) and (value.dtype, operands.dtype) == ("uint64", "int64"):
            # One that turns negative is above all that the other side can be.
            is_above = ew.compare("less", conform(value, operands.shape, "int64"), 0)
            is_true = name == "not_equal" or name.startswith(("greater", "less")[position])
            result = ew.select(is_above, literal_like(is_true, result), result)
    return result


def _simple_power(x: Node, exponent: Number) -> Node | None:
    # NumPy's `**` takes the square root too.
    return ew.unary("sqrt", x) if exponent == 0.5 else ew.power(x, exponent)


def _working_dtype(name: str, operands: Operands) -> str:
    dtype = operands.dtype
    if name.startswith("logical_"):
        return "bool"
    if name == "divide":
        return float_for(dtype)
    if name == "pow" and dtype in FLOATS:
        return working_float(dtype)
    if name in COMPARISONS and dtype in INTEGERS:
        return _comparison_dtype(operands)
    return "int32" if dtype == "bool" and name in _COUNTING else dtype


def _comparison_dtype(operands: Operands) -> str:
    """An integer dtype that holds both sides: `uint8 < 1000` has an answer, and nothing wraps."""
    nodes = [value for value in operands.values if isinstance(value, Node)]
    numbers = [value for value in operands.values if not isinstance(value, Node)]
    own = common_dtype(operands.dtype, *(node.dtype for node in nodes))
    holding = (dtype for dtype in (own, "int64") if all(fits(n, dtype) for n in numbers))
    return next(holding, "float64")


def operator_name(op: str) -> str:
    """The full name of a binary operator, which may be given as `mul`, `max` or `sum`."""
    name = _ALIASES.get(op, op) if isinstance(op, str) else None
    if name is None or name not in BINARY:
        raise ArgumentError(f"{op!r} is not a binary operator; those are {', '.join(BINARY)}")
    return name


def binary(a: Operand, b: Operand, op: str) -> Var:
    """The binary operator of that name."""
    return wrap(binary_node(operator_name(op), a, b))


def _operator(name: str) -> Callable[[Operand, Operand], Var]:
    def operator(x: Operand, y: Operand) -> Var:
        try:
            return wrap(binary_node(name, x, y))
        except DTypeError as error:
            return part_by_part(error, operator, x, y)

    operator.__name__ = operator.__qualname__ = name
    operator.__doc__ = f"Elementwise `{name}` of two operands, promoted and broadcast."
    return operator


add = _operator("add")
subtract = _operator("subtract")
multiply = _operator("multiply")
divide = _operator("divide")
floor_divide = _operator("floor_divide")
mod = _operator("mod")
pow = _operator("pow")
maximum = _operator("maximum")
minimum = _operator("minimum")
less = _operator("less")
less_equal = _operator("less_equal")
greater = _operator("greater")
greater_equal = _operator("greater_equal")
equal = _operator("equal")
not_equal = _operator("not_equal")
logical_and = _operator("logical_and")
logical_or = _operator("logical_or")
logical_xor = _operator("logical_xor")
bitwise_and = _operator("bitwise_and")
bitwise_or = _operator("bitwise_or")
bitwise_xor = _operator("bitwise_xor")
left_shift = _operator("left_shift")
right_shift = _operator("right_shift")
