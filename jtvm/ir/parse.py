"""The parser of index strings: the C expressions that `reindex` and `reindex_reduce` take."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from jtvm.errors import ArgumentError
from jtvm.ir import expr
from jtvm.ir.expr import Atom, Expr

MAX_LENGTH = 4096
MAX_DEPTH = 48
_MAX_TREE_TEXT = 200_000

_TOKEN = re.compile(
    r"\s*((?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?f?|@?[A-Za-z_]\w*(?:::\w+)?|&&|\|\||<<|>>|[<>=!]=|\S)",
    re.ASCII,
)
_PRECEDENCE = {
    operator: level
    for level, operators in enumerate(["||", "&&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"])
    for operator in operators.split()
}
_INTEGER_OPS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": Expr.__add__,
    "-": Expr.__sub__,
    "*": Expr.__mul__,
    "/": expr.truncated_divide,
    "%": expr.truncated_modulo,
    "min": expr.minimum,
    "max": expr.maximum,
    "<": expr.less,
    "<=": lambda a, b: expr.non_negative(b - a),
    "==": expr.equal,
}
_FLOAT_OPS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "min": "fmin", "max": "fmax"}
_FLOAT_OPS |= {"<": "fless", "<=": "fless_equal", "==": "fequal"}


@dataclass(frozen=True)
class Extra:
    """What the parser must know of an extra input."""

    rank: int
    is_float: bool


@dataclass(frozen=True)
class Read:
    """One `@eN(...)` of a string, and the condition under which C would evaluate it."""

    extra: int
    indices: tuple[Expr, ...]
    reached: Expr


@dataclass(frozen=True)
class _Typed:
    value: Expr
    is_float: bool = False

    def as_float(self) -> Expr:
        return self.value if self.is_float else expr.call("tofloat", (self.value,))

    def as_integer(self) -> Expr:
        return expr.call("trunc", (self.value,)) if self.is_float else self.value

    def as_condition(self) -> Expr:
        if not self.is_float and self.value.low >= 0 and self.value.high <= 1:
            return self.value
        return expr.negation(_binary("==", self, _Typed(expr.ZERO)).value)


def _binary(operator: str, a: _Typed, b: _Typed) -> _Typed:
    if operator in (">", ">="):
        return _binary(operator.replace(">", "<"), b, a)
    if operator == "!=":
        return _Typed(expr.negation(_binary("==", a, b).value))
    if a.is_float or b.is_float:
        op = _FLOAT_OPS[operator]
        return _Typed(expr.call(op, (a.as_float(), b.as_float())), op in expr.FLOAT_OPS)
    return _Typed(_INTEGER_OPS[operator](a.value, b.value))


class IndexParser:
    """Parses strings over the given names, and gathers in `reads` what they read of the extras."""

    def __init__(self, names: Mapping[str, Expr], extras: Sequence[Extra] = ()) -> None:
        self._names = names
        self._extras = extras
        self._text = ""
        self._tokens: list[str] = []
        self._depth = 0
        self._heights: dict[Atom, int] = {}
        self.reads: list[Read] = []

    def index(self, text: str, reached: Expr = expr.TRUE) -> Expr:
        """The integer that `text` computes. A float result is truncated."""
        return self._parse(text, reached).as_integer()

    def condition(self, text: str, reached: Expr = expr.TRUE) -> Expr:
        """1 where `text` is not zero."""
        return self._parse(text, reached).as_condition()

    def _parse(self, text: str, reached: Expr) -> _Typed:
        self._text = text
        if len(text) > MAX_LENGTH:
            self._fail(f"it is longer than {MAX_LENGTH} characters")
        self._depth = 0
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        result = self._checked(self._conditional(reached))
        self._expect("")
        return result

    def _fail(self, problem: str) -> NoReturn:
        raise ArgumentError(f"bad index expression {self._text[:200]!r}: {problem}")

    def _accept(self, token: str) -> bool:
        found = self._tokens[-1] == token
        if found:
            self._tokens.pop()
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            wanted, found = (repr(t) if t else "the end" for t in (token, self._tokens[-1]))
            self._fail(f"expected {wanted} but found {found}")

    def _nested(self, rule: Callable[[Expr], _Typed], reached: Expr) -> _Typed:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self._fail(f"it nests deeper than {MAX_DEPTH}")
        result = self._checked(rule(reached))
        self._depth -= 1
        return result

    def _checked(self, result: _Typed) -> _Typed:
        if len(result.value.text) > _MAX_TREE_TEXT or self._height(result.value) > 2 * MAX_DEPTH:
            self._fail("it is too complex")
        return result

    def _height(self, x: Expr) -> int:
        """It also checks the numbers of each atom that is new, which simplifying may have grown."""
        numbers = [x.const, *x.terms.values()]
        for atom in x.terms:
            if atom not in self._heights:
                numbers += (n for n in atom.data if isinstance(n, int))
                self._heights[atom] = max(map(self._height, atom.args), default=0)
        if any(abs(n) >= 2**63 for n in numbers):
            self._fail("it overflows 64 bits")
        return 1 + max((self._heights[atom] for atom in x.terms), default=0)

    def _conditional(self, reached: Expr) -> _Typed:
        first = self._operators(0, reached)
        if not self._accept("?"):
            return first
        condition = first.as_condition()
        a = self._nested(self._conditional, expr.all_of([reached, condition]))
        self._expect(":")
        b = self._nested(self._conditional, expr.all_of([reached, expr.negation(condition)]))
        if a.is_float or b.is_float:
            return _Typed(expr.select(condition, a.as_float(), b.as_float()), is_float=True)
        return _Typed(expr.select(condition, a.value, b.value))

    def _operators(self, lowest: int, reached: Expr) -> _Typed:
        left = self._unary(reached)
        while _PRECEDENCE.get(self._tokens[-1], -1) >= lowest:
            operator = self._tokens.pop()
            tighter = _PRECEDENCE[operator] + 1
            if operator in ("&&", "||"):
                first = left.as_condition()
                undecided = first if operator == "&&" else expr.negation(first)
                second = self._operators(tighter, expr.all_of([reached, undecided]))
                join = expr.all_of if operator == "&&" else expr.any_of
                left = _Typed(join([first, second.as_condition()]))
            else:
                left = self._arithmetic(operator, left, self._operators(tighter, reached))
            self._checked(left)
        return left

    def _arithmetic(self, operator: str, a: _Typed, b: _Typed) -> _Typed:
        if operator in ("%", "<<", ">>") and (a.is_float or b.is_float):
            self._fail(f"{operator} takes integers")
        if operator in ("<<", ">>"):
            if not (b.value.is_const and 0 <= b.value.const < 63):
                self._fail(f"{operator} takes a constant count from 0 to 62")
            scale = 1 << b.value.const
            return _Typed(a.value * scale if operator == "<<" else a.value // scale)
        return _binary(operator, a, b)

    def _unary(self, reached: Expr) -> _Typed:
        if self._accept("-"):
            return _binary("-", _Typed(expr.ZERO), self._nested(self._unary, reached))
        if self._accept("+"):
            return self._nested(self._unary, reached)
        if self._accept("!"):
            return _Typed(expr.negation(self._nested(self._unary, reached).as_condition()))
        if self._accept("("):
            inner = self._nested(self._conditional, reached)
            self._expect(")")
            return inner
        return self._word(reached)

    def _word(self, reached: Expr) -> _Typed:
        word = self._tokens.pop()
        if word in self._names:
            return _Typed(self._names[word])
        if re.fullmatch(r"0[0-7]{1,17}", word):
            return _Typed(expr.const(int(word, 8)))
        if re.fullmatch(r"[0-9]{1,18}", word):
            return _Typed(expr.const(int(word)))
        if re.fullmatch(r"\.?[0-9].*", word) and not word.isdigit():
            return _Typed(expr.call("float", (), (float(word.removesuffix("f")),)), is_float=True)
        if re.fullmatch(r"(std::)?(min|max)", word):
            a, b = self._arguments(word, 2, reached)
            return _binary(word[-3:], a, b)
        if not re.fullmatch(r"@e[0-9]{1,4}", word):
            found = repr(word) if word else "the end"
            self._fail(f"expected a number or one of {', '.join(self._names)} but found {found}")
        return self._read(int(word[2:]), reached)

    def _read(self, number: int, reached: Expr) -> _Typed:
        if number >= len(self._extras):
            self._fail(f"it reads @e{number}, but there are {len(self._extras)} extras")
        extra = self._extras[number]
        arguments = self._arguments(f"@e{number}", extra.rank, reached)
        indices = tuple(argument.as_integer() for argument in arguments)
        self.reads.append(Read(number, indices, reached))
        return _Typed(expr.lookup(number, indices, extra.is_float), extra.is_float)

    def _arguments(self, function: str, count: int, reached: Expr) -> list[_Typed]:
        self._expect("(")
        arguments = [self._nested(self._conditional, reached)]
        while self._accept(","):
            arguments.append(self._nested(self._conditional, reached))
        self._expect(")")
        if len(arguments) != count:
            self._fail(f"{function} takes {count} arguments, not {len(arguments)}")
        return arguments
