"""The elementwise operators and their gradients.

Operands have one shape and one dtype: broadcasting and promotion are the caller's, and explicit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph.node import ALL_INPUTS, NO_INPUTS, Node, Op, Tape, apply
from jtvm.graph.sources import literal_like
from jtvm.ir.dtypes import DTYPES, FLOATS, INTEGERS

_NUMBERS = FLOATS | INTEGERS
_BITS = INTEGERS | {"bool"}
_BOOL = frozenset({"bool"})

# The gradient of one operand, from the gradient of the result and the saved operands.
Rule = Callable[..., Node | None]


@dataclass(frozen=True, eq=False, slots=True)
class Elementwise(Op):
    """A function of the elements at one position. Its result is of `dtype`, if that is given."""

    name: str
    takes: frozenset[str]
    rules: tuple[Rule, ...]
    saves: slice = field(default_factory=lambda: ALL_INPUTS)
    dtype: str | None = None

    @property
    def label(self) -> str:
        return f"{('unary', 'binary', 'ternary')[len(self.rules) - 1]}.{self.name}"

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node | None:
        return self.rules[position](dout, *tape.saved)


def _unknown(name: str, kind: str, known: dict[str, Elementwise]) -> ArgumentError:
    return ArgumentError(f"{name!r} is not a {kind} operator; those are {', '.join(known)}")


def _wrong_dtype(op: Elementwise, *dtypes: str) -> DTypeError:
    return DTypeError(f"{op.name} takes {', '.join(sorted(op.takes))}, not {' and '.join(dtypes)}")


def unary(name: str, x: Node) -> Node:
    op = UNARY.get(name)
    if op is None:
        raise _unknown(name, "unary", UNARY)
    if x.dtype not in op.takes:
        raise _wrong_dtype(op, x.dtype)
    return apply(op, (x,), x.shape, x.dtype)


def binary(name: str, a: Node, b: Node) -> Node:
    op = BINARY.get(name)
    if op is None:
        raise _unknown(name, "binary", BINARY)
    if a.dtype != b.dtype or a.dtype not in op.takes:
        raise _wrong_dtype(op, a.dtype, b.dtype)
    if a.shape != b.shape:
        raise ShapeError(f"{name}: the shapes {list(a.shape)} and {list(b.shape)} differ")
    return apply(op, (a, b), a.shape, op.dtype or a.dtype)


def select(condition: Node, a: Node, b: Node) -> Node:
    if condition.dtype != "bool" or a.dtype != b.dtype:
        raise DTypeError(f"cannot select between {a.dtype} and {b.dtype} by {condition.dtype}")
    if not condition.shape == a.shape == b.shape:
        raise ShapeError(f"select: the shapes {condition.shape}, {a.shape} and {b.shape} differ")
    return apply(SELECT, (condition, a, b), a.shape, a.dtype)


def cast(x: Node, dtype: str) -> Node:
    """`x` itself if it has that dtype."""
    return x if x.dtype == dtype else apply(_CASTS[x.dtype, dtype], (x,), x.shape, dtype)


def power(x: Node, exponent: float) -> Node | None:
    """`x ** exponent` as products, or None if the exponent is no small whole number."""
    if exponent not in range(-4 if x.dtype in FLOATS else 1, 9) or exponent == 0:
        return None
    # The gradient of an inverse that came last would overflow long before the true one does.
    result = base = x if exponent > 0 else reciprocal(x)
    for bit in f"{abs(int(exponent)):b}"[1:]:
        result = mul(result, result)
        if bit == "1":
            result = mul(result, base)
    return result


def add(a: Node, b: Node) -> Node:
    return binary("add", a, b)


def sub(a: Node, b: Node) -> Node:
    return binary("subtract", a, b)


def mul(a: Node, b: Node) -> Node:
    return binary("multiply", a, b)


def div(a: Node, b: Node) -> Node:
    return binary("divide", a, b)


def scale(x: Node, factor: float) -> Node:
    return mul(x, literal_like(factor, x))


def plus(x: Node, number: float) -> Node:
    return add(x, literal_like(number, x))


def one_minus(x: Node) -> Node:
    return sub(literal_like(1, x), x)


def neg(x: Node) -> Node:
    return unary("negative", x)


def reciprocal(x: Node) -> Node:
    return div(literal_like(1, x), x)


def is_nan(x: Node) -> Node:
    return binary("not_equal", x, x)


def round_to_even(x: Node) -> Node:
    """The operator "round" takes a tie away from zero."""
    away = unary("round", x)
    is_tie = compare("equal", unary("abs", sub(away, x)), 0.5)
    return select(is_tie, scale(unary("round", scale(x, 0.5)), 2), away)


def product_of_others(
    x: Node, products: Callable[[Node], Node], sums: Callable[[Node], Node]
) -> Node:
    """For each factor of a product, the product of the others: its gradient.

    `products` and `sums` give each element the total of its group. No zero is divided by, and a
    lone zero among the others stays a factor, which makes the second derivative right too.
    """
    is_zero, one = compare("equal", x, 0), literal_like(1, x)
    nonzero = one_where(is_zero, x)
    counts, zeros = cast(is_zero, "int32"), masked(is_zero, x)
    zeros_beside = sub(sums(counts), counts)
    lone_zero = masked(compare("equal", zeros_beside, 1), sub(sums(zeros), zeros))
    other_zeros = select(compare("equal", zeros_beside, 0), one, lone_zero)
    return mul(div(products(nonzero), nonzero), other_zeros)


def masked(condition: Node, x: Node) -> Node:
    """`x` where the condition holds, and zero elsewhere."""
    return select(condition, x, literal_like(0, x))


def masked_out(condition: Node, x: Node) -> Node:
    """Zero where the condition holds, and `x` elsewhere."""
    return select(condition, literal_like(0, x), x)


def one_where(condition: Node, x: Node) -> Node:
    """Keeps a formula off its pole. Masking its result alone leaves `0 * inf` in its gradient."""
    return select(condition, literal_like(1, x), x)


def compare(name: str, x: Node, number: float) -> Node:
    return binary(name, x, literal_like(number, x))


def _square(x: Node) -> Node:
    return mul(x, x)


def _sqrt(x: Node) -> Node:
    return unary("sqrt", x)


def _same(dout: Node) -> Node:
    return dout


def _none(*_: Node) -> None:
    return None


def _abs_gradient(dout: Node, x: Node) -> Node:
    return select(compare("less", x, 0), neg(dout), masked(compare("greater", x, 0), dout))


def _sigmoid_gradient(dout: Node, x: Node) -> Node:
    y = unary("sigmoid", x)
    return mul(dout, mul(y, one_minus(y)))


def _erf_gradient(dout: Node, x: Node) -> Node:
    return mul(dout, scale(unary("exp", neg(_square(x))), 2 / math.sqrt(math.pi)))


def _base_gradient(dout: Node, a: Node, b: Node) -> Node:
    flat = compare("equal", b, 0)
    slope = mul(b, binary("pow", one_where(flat, a), plus(b, -1)))
    return masked_out(flat, mul(dout, slope))


def _exponent_gradient(dout: Node, a: Node, b: Node) -> Node:
    flat = binary("logical_and", compare("equal", a, 0), compare("greater_equal", b, 0))
    base = one_where(flat, a)
    return masked_out(flat, mul(dout, mul(binary("pow", base, b), unary("log", base))))


def _winner_rules(loses: str) -> tuple[Rule, Rule]:
    """The gradient goes to the operand that was chosen. A tie shares it."""

    def share(dout: Node, own: Node, other: Node) -> Node:
        won = masked_out(binary(loses, own, other), dout)
        return select(binary("equal", own, other), scale(dout, 0.5), won)

    return share, lambda dout, a, b: share(dout, b, a)


# A rule that needs the result applies the operator again, and the compiler merges the two.
# Saving the result instead would make a node refer to itself.
_FLOAT_FUNCTIONS: dict[str, Rule] = {
    "exp": lambda dout, x: mul(dout, unary("exp", x)),
    "log": div,
    "sqrt": lambda dout, x: div(scale(dout, 0.5), _sqrt(x)),
    "sigmoid": _sigmoid_gradient,
    "erf": _erf_gradient,
    "sin": lambda dout, x: mul(dout, unary("cos", x)),
    "cos": lambda dout, x: neg(mul(dout, unary("sin", x))),
    "tan": lambda dout, x: mul(dout, plus(_square(unary("tan", x)), 1)),
    "asin": lambda dout, x: div(dout, _sqrt(one_minus(_square(x)))),
    "acos": lambda dout, x: neg(div(dout, _sqrt(one_minus(_square(x))))),
    "atan": lambda dout, x: div(dout, plus(_square(x), 1)),
    "sinh": lambda dout, x: mul(dout, unary("cosh", x)),
    "cosh": lambda dout, x: mul(dout, unary("sinh", x)),
    "tanh": lambda dout, x: mul(dout, one_minus(_square(unary("tanh", x)))),
    "asinh": lambda dout, x: div(dout, _sqrt(plus(_square(x), 1))),
    "acosh": lambda dout, x: div(dout, _sqrt(plus(_square(x), -1))),
    "atanh": lambda dout, x: div(dout, one_minus(_square(x))),
}


def _relu_gradient(dout: Node, x: Node) -> Node:
    # Asking the result, which the next layer keeps anyway, lets the input go unstored.
    return masked_out(compare("less_equal", unary("relu", x), 0), dout)


def _flat(name: str, takes: frozenset[str], arity: int, dtype: str | None = None) -> Elementwise:
    """An operator whose gradient is zero."""
    return Elementwise(name, takes, (_none,) * arity, NO_INPUTS, dtype)


COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")

UNARY = {
    op.name: op
    for op in (
        *(Elementwise(name, FLOATS, (rule,)) for name, rule in _FLOAT_FUNCTIONS.items()),
        *(_flat(name, FLOATS, 1) for name in ("floor", "ceil", "round")),
        Elementwise("copy", DTYPES, (_same,), NO_INPUTS),
        Elementwise("negative", _NUMBERS, (neg,), NO_INPUTS),
        Elementwise("abs", _NUMBERS, (_abs_gradient,)),
        Elementwise("relu", _NUMBERS, (_relu_gradient,)),
        _flat("logical_not", _BOOL, 1),
        _flat("bitwise_not", _BITS, 1),
    )
}

BINARY = {
    op.name: op
    for op in (
        Elementwise("add", _NUMBERS, (_same, _same), NO_INPUTS),
        Elementwise("subtract", _NUMBERS, (_same, neg), NO_INPUTS),
        Elementwise("multiply", _NUMBERS, (lambda d, _, b: mul(d, b), lambda d, a, _: mul(d, a))),
        Elementwise(
            "divide",
            FLOATS,
            (lambda d, _, b: div(d, b), lambda d, a, b: neg(mul(d, div(div(a, b), b)))),
        ),
        Elementwise(
            "mod",
            _NUMBERS,
            (lambda d, *_: d, lambda d, a, b: neg(mul(d, binary("floor_divide", a, b)))),
        ),
        Elementwise("pow", _NUMBERS, (_base_gradient, _exponent_gradient)),
        Elementwise("maximum", DTYPES, _winner_rules("less")),
        Elementwise("minimum", DTYPES, _winner_rules("greater")),
        _flat("floor_divide", _NUMBERS, 2),
        *(_flat(name, DTYPES, 2, "bool") for name in COMPARISONS),
        *(_flat(f"logical_{name}", _BOOL, 2) for name in ("and", "or", "xor")),
        *(_flat(f"bitwise_{name}", _BITS, 2) for name in ("and", "or", "xor")),
        *(_flat(f"{side}_shift", INTEGERS, 2) for side in ("left", "right")),
    )
}

SELECT = Elementwise(
    "select",
    DTYPES,
    (_none, lambda dout, c: masked(c, dout), lambda dout, c: masked_out(c, dout)),
    slice(1),
)

# 64 random bits from a counter and a key: Philox 2x32 with ten rounds.
PHILOX = _flat("philox", frozenset({"uint64"}), 2)


def _cast_op(source: str, target: str) -> Elementwise:
    return Elementwise("cast", frozenset({source}), (lambda d: cast(d, source),), NO_INPUTS, target)


_CASTS = {(source, target): _cast_op(source, target) for source in DTYPES for target in DTYPES}
