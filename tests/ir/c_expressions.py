"""Random C expressions, each with a Python function that gives its value by C's rules."""

import operator
from collections.abc import Callable
from typing import NamedTuple


def c_divide(a, b):
    if b == 0:
        return 0
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def c_modulo(a, b):
    return a - c_divide(a, b) * b if b else 0


# The levels of the C standard, from the loosest. The conditional operator is level 0.
BINARY = {
    "||": (1, lambda a, b: bool(a or b)),
    "&&": (2, lambda a, b: bool(a and b)),
    "==": (3, operator.eq),
    "!=": (3, operator.ne),
    "<": (4, operator.lt),
    "<=": (4, operator.le),
    ">": (4, operator.gt),
    ">=": (4, operator.ge),
    "<<": (5, operator.lshift),
    ">>": (5, operator.rshift),
    "+": (6, operator.add),
    "-": (6, operator.sub),
    "*": (7, operator.mul),
    "/": (7, c_divide),
    "%": (7, c_modulo),
}
UNARY = {"-": operator.neg, "+": operator.pos, "!": operator.not_}
TIGHTEST = 8


class Formula(NamedTuple):
    text: str
    level: int
    value: Callable[[tuple[int, ...]], int]

    def within(self, level):
        """The text, with parentheses only if C needs them."""
        return self.text if self.level >= level else f"({self.text})"


def _number(n):
    return Formula(str(n), TIGHTEST, lambda _: n)


def random_formula(rng, rank, depth):
    """Over `i0...`. `rng` is a `random.Random`."""
    if depth == 0 or rng.random() < 0.1:
        n = rng.randrange(rank)
        index = Formula(f"i{n}", TIGHTEST, lambda point: point[n])
        return index if rng.random() < 0.7 else _number(rng.randrange(8))
    a, b = (random_formula(rng, rank, depth - 1) for _ in range(2))
    kind = rng.choice([*BINARY, *"+-*/%" * 4, "unary", "unary", "call", "call", "?", "?"])
    if kind == "unary":
        sign = rng.choice(list(UNARY))
        text = f"{sign} {a.within(TIGHTEST)}"
        return Formula(text, TIGHTEST, lambda p: int(UNARY[sign](a.value(p))))
    if kind == "call":
        pick = rng.choice([min, max])
        text = f"{rng.choice(['', 'std::'])}{pick.__name__}({a.text}, {b.text})"
        return Formula(text, TIGHTEST, lambda p: pick(a.value(p), b.value(p)))
    if kind == "?":
        c = random_formula(rng, rank, depth - 1)
        text = f"{c.within(1)} ? {a.text} : {b.text}"
        return Formula(text, 0, lambda p: a.value(p) if c.value(p) else b.value(p))
    if kind in ("<<", ">>") or (kind in "*/%" and rng.random() < 0.6):
        b = _number(rng.randrange(5))
    level, function = BINARY[kind]
    text = f"{a.within(level)} {kind} {b.within(level + 1)}"
    return Formula(text, level, lambda p: int(function(a.value(p), b.value(p))))
