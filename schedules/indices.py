"""Index expressions in TIR."""

from __future__ import annotations

import functools
from collections.abc import Callable

from jtvm.ir.evaluate import LARGEST_INDEX
from jtvm.ir.expr import FLOAT_COMPARISONS, FLOAT_OPS, Atom, Bound, Expr
from jtvm.ir.sizes import Size, is_unbounded, largest, smallest
from jtvm.schedules import scalar
from jtvm.schedules.numbers import Share, intrinsic, like, number
from jtvm.schedules.tir import PrimExpr, cast, dtype_of, tirx

_CONDITIONS = FLOAT_COMPARISONS | {"ge0", "eq0", "and"}
_FLOAT_NAMES = {
    "fadd": "add",
    "fsub": "subtract",
    "fmul": "multiply",
    "fdiv": "divide",
    "fmin": "minimum",
    "fmax": "maximum",
    "fless": "less",
    "fless_equal": "less_equal",
    "fequal": "equal",
}


def narrowest_type(x: Expr) -> str:
    """int32, which has twice the lanes, if no step of computing `x` can leave it."""
    parts = [x, *(arg for atom in x.atoms() for arg in atom.args)]
    reach = (
        _reach(part.const, part.const)
        + sum(_reach(n, n) * max(_reach(a.low, a.high), 1) for a, n in part.terms.items())
        for part in parts
    )
    divisors = (largest(atom.data[0]) for atom in x.atoms() if atom.op in ("div", "mod"))
    return "int32" if max([*reach, *divisors]) < 2**31 else "int64"


def _reach(low: Bound, high: Bound) -> Bound:
    reach: Bound = max(-smallest(low), largest(high))
    return reach


class IndexLowering:
    """`variable` gives the TIR for an axis, an argument or a value, and `size` for a size."""

    def __init__(
        self,
        variable: Callable[[Atom], PrimExpr],
        share: Share,
        dtype: str,
        size: Callable[[Size], PrimExpr] | None = None,
    ) -> None:
        self._size = size
        self._variable = variable
        self._share = share
        self._dtype = dtype

    def _number(self, n: int | Size, dtype: str) -> PrimExpr:
        if not isinstance(n, Size):
            return number(n, dtype)
        assert self._size is not None
        return cast(self._size(n), dtype)

    def integer(self, x: Expr) -> PrimExpr:
        total = self._number(x.const, self._dtype) if x.const or x.is_const else None
        for atom, factor in x.terms.items():
            term = cast(self._atom(atom), self._dtype)
            if factor != 1:
                term = _arithmetic(x, "multiply", term, self._number(factor, self._dtype))
            total = term if total is None else _arithmetic(x, "add", total, term)
        return total

    def condition(self, x: Expr) -> PrimExpr:
        atom = x.atom
        if atom and atom.op in _CONDITIONS:
            return self._atom(atom)
        return tirx.NE(self.integer(x), number(0, self._dtype))

    def _any(self, x: Expr) -> PrimExpr:
        """A float64 or an integer, whichever `x` is."""
        atom = x.atom
        return self._atom(atom) if atom and _is_float(atom) else self.integer(x)

    def _atom(self, atom: Atom) -> PrimExpr:
        op, args = atom.op, atom.args
        if op in ("axis", "arg", "value"):
            value = self._variable(atom)
            return cast(value, "float64") if _is_float(atom) else value
        if op == "and":
            return functools.reduce(tirx.And, map(self.condition, args))
        if op == "select":
            return tirx.Select(self.condition(args[0]), self._any(args[1]), self._any(args[2]))
        if op in FLOAT_OPS or op in FLOAT_COMPARISONS or op == "trunc":
            return self._float_atom(atom)
        if op in ("div", "mod"):
            return self._divide(op, args[0], atom.data[0])
        first, *rest = map(self.integer, args)
        if op == "truncdiv":
            by_zero = tirx.EQ(divisor := self._share(rest[0]), like(0, first))
            safe = tirx.Select(by_zero, like(1, first), divisor)
            dividend = tirx.Max(first, like(1 - 2 ** (int(self._dtype[3:]) - 1), first))
            return tirx.Select(by_zero, like(0, first), tirx.Div(dividend, safe))
        if op in ("ge0", "eq0"):
            return (tirx.GE if op == "ge0" else tirx.EQ)(first, like(0, first))
        if op == "mul":
            return _arithmetic(atom, "multiply", first, rest[0])
        return tirx.Min(first, rest[0])

    def _divide(self, op: str, x: Expr, divisor: int) -> PrimExpr:
        dividend = self.integer(x)
        if smallest(x.low) < 0:
            node = tirx.FloorDiv if op == "div" else tirx.FloorMod
            return node(self._share(dividend), self._number(divisor, self._dtype))
        unsigned = cast(dividend, f"u{self._dtype}")
        node = tirx.Div if op == "div" else tirx.Mod
        return node(unsigned, self._number(divisor, dtype_of(unsigned)))

    def _float_atom(self, atom: Atom) -> PrimExpr:
        if atom.op == "float":
            return number(atom.data[0], "float64")
        args = [self._share(cast(self._any(arg), "float64")) for arg in atom.args]
        if atom.op == "tofloat":
            return args[0]
        if atom.op == "trunc":
            fits = tirx.LT(intrinsic("fabs", args[0]), like(LARGEST_INDEX, args[0]))
            return cast(tirx.Select(fits, args[0], like(-LARGEST_INDEX, args[0])), "int64")
        return scalar.apply(_FLOAT_NAMES[atom.op], args, dtype_of(args[0]), self._share)


def _arithmetic(whole: Expr | Atom, op: str, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """Data may overflow an index. It must then wrap, or LLVM drops the guard on its sign."""
    # Extents and strides that are given at run time describe real memory, and cannot overflow.
    is_of_sizes = "value(" not in whole.text and ("arg(" in whole.text or ",None)" in whole.text)
    if is_unbounded(whole.high - whole.low) and not is_of_sizes:
        return scalar.apply(op, [a, b], dtype_of(a), lambda x: x)
    return (tirx.Add if op == "add" else tirx.Mul)(a, b)


def _is_float(atom: Atom) -> bool:
    if atom.op == "select":
        return any(branch.atom and _is_float(branch.atom) for branch in atom.args[1:])
    return atom.op in FLOAT_OPS or (atom.op == "value" and bool(atom.data[1]))
