"""The pieces that scalar formulas are written with, in TIR, with exact IEEE meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jtvm.ir.dtypes import Number
from jtvm.schedules.tir import PrimExpr, cast, dtype_of, tirx

# Makes an expression cheap to use twice: a register in a loop, a stage in a tensor expression.
Share = Callable[[PrimExpr], PrimExpr]


def number(value: Number, dtype: str) -> PrimExpr:
    if dtype.startswith("float"):
        return tirx.FloatImm(dtype, float(value))
    if dtype == "uint64" and value >= 2**63:
        return cast(tirx.IntImm("int64", int(value) - 2**64), dtype)
    return tirx.IntImm(dtype, int(value))


def like(value: Number, x: PrimExpr) -> PrimExpr:
    return number(value, dtype_of(x))


def intrinsic(name: str, *args: PrimExpr) -> PrimExpr:
    return tirx.call_llvm_pure_intrin(dtype_of(args[0]), f"llvm.{name}", *args)


def rounded(x: PrimExpr) -> PrimExpr:
    """Keeps a product from being fused into a later sum.

    LLVM would do that in some kernels and not in others, and a value that is computed twice
    must be equal to itself: the gradient of a maximum compares it.
    """
    return intrinsic("arithmetic.fence", x)


def multiply_add(a: PrimExpr, b: PrimExpr, c: PrimExpr) -> PrimExpr:
    return intrinsic("fmuladd", a, b, c)


def negative(x: PrimExpr) -> PrimExpr:
    return tirx.Mul(x, like(-1, x))


def polynomial(coefficients: Sequence[float], x: PrimExpr) -> PrimExpr:
    """By Horner's rule. The lowest power comes first."""
    *lower, highest = coefficients
    total = like(highest, x)
    for coefficient in reversed(lower):
        total = multiply_add(total, x, like(coefficient, x))
    return total


def is_nan(x: PrimExpr) -> PrimExpr:
    """TVM scalarises a statement that has its own `isnan`, and takes `x == x` to be true."""
    return tirx.BitwiseNot(tirx.LE(x, like(float("inf"), x)))


def library_call(name: str, *args: PrimExpr) -> PrimExpr:
    """A function of the C maths library, one element at a time."""
    dtype = dtype_of(args[0])
    return tirx.call_pure_extern(dtype, name + ("f" if dtype == "float32" else ""), *args)
