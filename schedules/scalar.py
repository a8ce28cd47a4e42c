"""The elementwise operators in TIR, with NumPy's results. Every template lowers through here.

In registers a half-precision value is a float32 that has been rounded, and a bool is TVM's bool.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar

from jtvm.ir.dtypes import FLOATS, HALVES, ITEMSIZE, SIGNED, Number, register_type
from jtvm.schedules import transcendental, trigonometry
from jtvm.schedules.numbers import (
    Share,
    intrinsic,
    is_nan,
    library_call,
    like,
    multiply_add,
    negative,
    number,
    rounded,
)
from jtvm.schedules.tir import PrimExpr, cast, dtype_of, tirx

Formula = Callable[..., PrimExpr]

# While a kernel is emitted for a device that rounds a float32 to bfloat16 itself: its function.
bfloat16_rounding: ContextVar[str | None] = ContextVar("bfloat16_rounding", default=None)


def memory_type(dtype: str) -> str:
    return {"bool": "uint8", "bfloat16": "uint16"}.get(dtype, dtype)


def from_memory(stored: PrimExpr, dtype: str) -> PrimExpr:
    if dtype == "bool":
        return tirx.NE(stored, like(0, stored))
    if dtype == "bfloat16":
        bits = tirx.LShift(cast(stored, "uint32"), number(16, "uint32"))
        return tirx.reinterpret("float32", bits)
    return cast(stored, register_type(dtype))


def to_memory(value: PrimExpr, dtype: str) -> PrimExpr:
    if dtype == "bfloat16":
        value = tirx.RShift(tirx.reinterpret("uint32", value), number(16, "uint32"))
    return cast(value, memory_type(dtype))


def literal(value: Number, dtype: str) -> PrimExpr:
    """A number that `dtype` holds exactly."""
    return number(value, register_type(dtype))


def from_argument(word: PrimExpr, dtype: str, share: Share) -> PrimExpr:
    """A run-time scalar, which arrives in an int64: as itself, or as the bits of a float64."""
    if dtype in FLOATS:
        return convert(share(tirx.reinterpret("float64", word)), dtype, share)
    return convert(word, dtype, share)


def convert(x: PrimExpr, dtype: str, share: Share) -> PrimExpr:
    source = dtype_of(x)
    if dtype == "bool":
        return x if source == "bool" else _not_equal(x, like(0, x))
    if source == "bool":
        x = cast(x, "uint8")
    if dtype == "float16":
        single = _round_to_odd(share(x), share) if source == "float64" else cast(x, "float32")
        return cast(share(cast(single, "float16")), "float32")
    if dtype == "bfloat16":
        return _round_to_bfloat16(share(cast(x, "float32")), share)
    if source in FLOATS and dtype not in FLOATS:
        return _truncate(x, dtype)
    return cast(x, dtype)


def _round_to_odd(x: PrimExpr, share: Share) -> PrimExpr:
    """A float64 as the float32 that rounds on to the same narrower value as it would itself."""
    single = share(cast(x, "float32"))
    bits, back = tirx.reinterpret("uint32", single), share(cast(single, "float64"))
    overshot = cast(tirx.GT(intrinsic("fabs", back), intrinsic("fabs", x)), "uint32")
    odd = tirx.BitwiseOr(tirx.Sub(bits, overshot), cast(_not_equal(back, x), "uint32"))
    return tirx.reinterpret("float32", odd)


def _round_to_bfloat16(x: PrimExpr, share: Share) -> PrimExpr:
    if function := bfloat16_rounding.get():
        return tirx.call_pure_extern("float32", function, x)
    bits = share(tirx.reinterpret("uint32", tirx.Select(is_nan(x), like(float("nan"), x), x)))
    odd = tirx.BitwiseAnd(tirx.RShift(bits, like(16, bits)), like(1, bits))
    nearest = tirx.Add(tirx.Add(bits, like(0x7FFF, bits)), odd)
    return tirx.reinterpret("float32", tirx.BitwiseAnd(nearest, like(0xFFFF0000, bits)))


def _truncate(x: PrimExpr, dtype: str) -> PrimExpr:
    """What does not fit becomes the lowest value, as on x86. To LLVM it would be undefined."""
    through = "int64" if dtype in ("int64", "uint32", "uint64") else "int32"
    limit = 2.0 ** (8 * ITEMSIZE[through] - 1)
    fits = tirx.LT(intrinsic("fabs", x), like(limit, x))
    signed = cast(cast(tirx.Select(fits, x, like(-limit, x)), through), dtype)
    if dtype != "uint64":
        return signed
    large = tirx.BitwiseAnd(tirx.GE(x, like(limit, x)), tirx.LT(x, like(2 * limit, x)))
    return tirx.Select(large, cast(tirx.Select(large, x, like(0, x)), dtype), signed)


def apply(op: str, args: Sequence[PrimExpr], dtype: str, share: Share) -> PrimExpr:
    """`op` of `args`, which must be cheap to use twice, as `dtype`."""
    if op == "cast":
        return convert(args[0], dtype, share)
    if op in ("copy", "select"):
        return tirx.Select(*args) if op == "select" else args[0]
    kind = dtype_of(args[0])
    if kind == "bool":
        return _on_bools(op, args)
    if op in _COMPARISONS:
        return _COMPARISONS[op](*args)
    if kind not in FLOATS:
        return _on_integers(op, args, share)
    result = _on_floats(op, args, share)
    return convert(result, dtype, share) if dtype in HALVES else result


def accumulate_product(a: PrimExpr, b: PrimExpr, total: PrimExpr) -> PrimExpr:
    """One step of a sum of products, whose rounding is the template's to choose."""
    if dtype_of(total) in FLOATS:
        return multiply_add(a, b, total)
    return _wrapping(tirx.Add, total, _wrapping(tirx.Mul, a, b))


def _not_equal(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    # TVM's own != is false for NaN.
    return tirx.BitwiseNot(tirx.EQ(a, b))


_COMPARISONS: dict[str, Formula] = {
    "less": tirx.LT,
    "less_equal": tirx.LE,
    "greater": tirx.GT,
    "greater_equal": tirx.GE,
    "equal": tirx.EQ,
    "not_equal": _not_equal,
}
_BITWISE: dict[str, Formula] = {
    "and": tirx.BitwiseAnd,
    "or": tirx.BitwiseOr,
    "xor": tirx.BitwiseXor,
    "not": tirx.BitwiseNot,
}


def _on_bools(op: str, args: Sequence[PrimExpr]) -> PrimExpr:
    if op in _COMPARISONS:
        return _COMPARISONS[op](*(cast(arg, "uint8") for arg in args))
    return _BITWISE[{"maximum": "or", "minimum": "and"}.get(op, op.partition("_")[2])](*args)


def _subtract(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    # TVM's simplifier would cancel equal terms of a difference, NaN and infinity included.
    return tirx.Add(a, negative(b))


def _keep_first(wins: Formula) -> Formula:
    return lambda a, b: tirx.Select(tirx.BitwiseOr(wins(a, b), is_nan(a)), a, b)


_FLOAT_FORMULAS: dict[str, Formula] = {
    "add": tirx.Add,
    "subtract": _subtract,
    "multiply": lambda a, b: rounded(tirx.Mul(a, b)),
    # LLVM turns a division by a power of two into a product.
    "divide": lambda a, b: rounded(tirx.Div(a, b)),
    "negative": negative,
    "maximum": _keep_first(tirx.GT),
    "minimum": _keep_first(tirx.LT),
    "relu": lambda x: tirx.Select(tirx.LE(x, like(0, x)), like(0, x), x),
    "abs": lambda x: intrinsic("fabs", x),
}


def _on_floats(op: str, args: Sequence[PrimExpr], share: Share) -> PrimExpr:
    if op in _FLOAT_FORMULAS:
        return _FLOAT_FORMULAS[op](*args)
    if op in transcendental.FUNCTIONS:
        return rounded(transcendental.FUNCTIONS[op](args[0], share))
    if dtype_of(args[0]) == "float32":
        if op in trigonometry.OF_FLOAT32:
            return trigonometry.OF_FLOAT32[op](args[0], share)
        if op == "pow":
            return transcendental.float32_power(args[0], args[1], share)
    if op in ("sqrt", "floor", "ceil", "round"):
        return intrinsic(op, *args)
    if op in ("floor_divide", "mod"):
        return _float_divmod(op, args[0], args[1], share)
    return library_call(op, *args)


def _float_divmod(op: str, a: PrimExpr, b: PrimExpr, share: Share) -> PrimExpr:
    """Python's division: the remainder has the divisor's sign, and the quotient matches it."""
    zero = like(0, a)
    rest = share(library_call("fmod", a, b))
    exact = tirx.EQ(rest, zero)
    signs_differ = tirx.BitwiseXor(tirx.LT(rest, zero), tirx.LT(b, zero))
    adjust = tirx.BitwiseAnd(tirx.BitwiseNot(exact), signs_differ)
    if op == "mod":
        remainder = tirx.Select(adjust, tirx.Add(rest, b), rest)
        return tirx.Select(exact, intrinsic("copysign", zero, b), remainder)
    whole = share(intrinsic("rint", tirx.Div(_subtract(a, rest), b)))
    floored = tirx.Select(adjust, tirx.Add(whole, like(-1, a)), whole)
    return tirx.Select(tirx.EQ(b, zero), tirx.Div(a, b), floored)


def _wrapping(node: Formula, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """TVM tells LLVM that integers of 32 bits and more never overflow, so compute in twice that.

    LLVM narrows the operation again, without the promise.
    """
    dtype = dtype_of(a)
    bits = 8 * ITEMSIZE[dtype]
    wide = f"int{4 * bits if bits < 32 else 2 * bits}"
    if node is tirx.Mul and dtype not in SIGNED:
        wide = f"u{wide}"
    return cast(node(cast(a, wide), cast(b, wide)), dtype)


def _integer_negative(x: PrimExpr) -> PrimExpr:
    return _wrapping(tirx.Sub, like(0, x), x)


_INTEGER_FORMULAS: dict[str, Formula] = {
    "add": lambda a, b: _wrapping(tirx.Add, a, b),
    "subtract": lambda a, b: _wrapping(tirx.Sub, a, b),
    "multiply": lambda a, b: _wrapping(tirx.Mul, a, b),
    "negative": _integer_negative,
    "maximum": tirx.Max,
    "minimum": tirx.Min,
    "relu": lambda x: tirx.Max(x, like(0, x)),
    "abs": lambda x: tirx.Select(tirx.LT(x, like(0, x)), _integer_negative(x), x),
    **{f"bitwise_{name}": formula for name, formula in _BITWISE.items()},
}


def _on_integers(op: str, args: Sequence[PrimExpr], share: Share) -> PrimExpr:
    if op in _INTEGER_FORMULAS:
        return _INTEGER_FORMULAS[op](*args)
    a, b = args
    if op in ("left_shift", "right_shift"):
        return _shift(op, a, b)
    if op in ("floor_divide", "mod"):
        return _integer_divmod(op, a, b, share)
    return {"pow": _integer_power, "philox": _philox}[op](a, b, share)


def _shift(op: str, a: PrimExpr, count: PrimExpr) -> PrimExpr:
    """A count that is negative or too large shifts every bit out."""
    last = like(8 * ITEMSIZE[dtype_of(a)] - 1, a)
    fits = tirx.BitwiseAnd(tirx.GE(count, like(0, a)), tirx.LE(count, last))
    shifted = (tirx.LShift if op == "left_shift" else tirx.RShift)(
        a, tirx.Select(fits, count, last)
    )
    keeps_sign = op == "right_shift" and dtype_of(a) in SIGNED
    return shifted if keeps_sign else tirx.Select(fits, shifted, like(0, a))


def _integer_divmod(op: str, a: PrimExpr, b: PrimExpr, share: Share) -> PrimExpr:
    """The processor traps on a divisor of 0, and on the lowest value over -1: it sees neither."""
    zero, one = like(0, a), like(1, a)
    by_zero = tirx.EQ(b, zero)
    is_signed = dtype_of(a) in SIGNED
    by_minus_one = tirx.EQ(b, like(-1, b)) if is_signed else by_zero
    divisor = share(tirx.Select(tirx.BitwiseOr(by_zero, by_minus_one), one, b))
    rest = share(tirx.Mod(a, divisor))
    signs_differ = tirx.BitwiseXor(tirx.LT(rest, zero), tirx.LT(b, zero))
    adjust = tirx.BitwiseAnd(tirx.NE(rest, zero), signs_differ)
    if op == "mod":
        return tirx.Add(rest, tirx.Select(adjust, b, zero))
    floored = tirx.Sub(tirx.Div(a, divisor), tirx.Select(adjust, one, zero))
    return tirx.Select(by_zero, zero, tirx.Select(by_minus_one, _integer_negative(a), floored))


def _integer_power(base: PrimExpr, exponent: PrimExpr, share: Share) -> PrimExpr:
    """By squaring. A negative power truncates to zero, unless the base is 1 or -1."""
    zero, one = like(0, base), like(1, base)
    result, square = one, base
    for bit in range(8 * ITEMSIZE[dtype_of(base)]):
        is_set = tirx.NE(tirx.BitwiseAnd(tirx.RShift(exponent, like(bit, base)), one), zero)
        result = share(_wrapping(tirx.Mul, result, tirx.Select(is_set, square, one)))
        square = share(_wrapping(tirx.Mul, square, square))
    is_unit = tirx.EQ(_INTEGER_FORMULAS["abs"](base), one)
    return tirx.Select(tirx.BitwiseOr(tirx.GE(exponent, zero), is_unit), result, zero)


def _philox(counter: PrimExpr, key: PrimExpr, share: Share) -> PrimExpr:
    """Philox 2x32 with ten rounds (Salmon et al., 2011). Each word sits in a uint64."""
    word, half = like(0xFFFFFFFF, key), like(32, key)
    low, high = tirx.BitwiseAnd(counter, word), tirx.RShift(counter, half)
    for step in range(10):
        round_key = tirx.Add(tirx.BitwiseAnd(key, word), like(step * 0x9E3779B9, key))
        product = share(tirx.Mul(low, like(0xD256D193, key)))
        mixed = tirx.BitwiseXor(tirx.BitwiseXor(tirx.RShift(product, half), round_key), high)
        low, high = tirx.BitwiseAnd(mixed, word), tirx.BitwiseAnd(product, word)
    return tirx.BitwiseOr(tirx.LShift(high, half), low)
