"""Operators of one point."""

from scripts.fuzz.catalog.entries import draws, exact, short
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import ANY, BOOL, FLOAT, INTEGER, NUMBER, Draw
from scripts.fuzz.values import Value

_SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_SIGNED = [dtype for dtype in NUMBER if not dtype.startswith("uint")]


def _anything(d: Draw, kinds: list[str] = FLOAT) -> Value:
    return d.var(kinds, wild=True, empty=True)


def _leaves_its_domain(d: Draw) -> bool:
    return d.draft.is_wild and d.chance(0.6)


@draws("jt", "abs negative ceil floor trunc")
def _exact_function(d: Draw, name: str) -> Call:
    return exact(f"{name}({_anything(d, _SIGNED)})")


@draws("jt", "isfinite isinf isnan isposinf isneginf logical_not", 0.4)
def _predicate(d: Draw, name: str) -> Call:
    return exact(f"{name}({_anything(d, ANY)})")


@draws("jt", "round sign round_int floor_int ceil_int", 0.5)
def _rounding(d: Draw, name: str) -> Call:
    x, how = d.var(wild="_int" not in name, empty=True), short(name).removesuffix("_int")
    theirs = {"round": "ref.round_away", "sign": "ref.sign"}.get(how, f"jt.{how}")
    return exact(f"{name}({x})", f"{theirs}({x})")


@draws("jt", "sin cos erf tanh sigmoid asinh atan square deg2rad rad2deg")
@draws("nn", "relu", 4)
@draws("nn", "silu relu6 hardsigmoid hardswish logsigmoid mish", 0.6)
def _function(d: Draw, name: str) -> Call:
    is_plain = name.startswith("jt") or name == "nn.relu"
    kinds = NUMBER if is_plain and d.chance(0.1) else FLOAT
    x = d.var(kinds, wild=is_plain, empty=True)
    # PyTorch's hardsigmoid has a slope of 1/6 rounded to float32, in float64 too.
    return Call(f"{name}({x})", f"nn.relu6({x} + 3) / 6" if name == "nn.hardsigmoid" else "")


@draws("jt", "exp", 2)
@draws("jt", "expm1 sinh cosh", 0.6)
def _growing_function(d: Draw, name: str) -> Call:
    return Call(f"{name}({d.small(_anything(d))})")


@draws("jt", "log sqrt rsqrt reciprocal")
@draws("jt", "log2 log10 log1p", 0.5)
def _function_of_positives(d: Draw, name: str) -> Call:
    x = _anything(d)
    return Call(f"{name}({x if _leaves_its_domain(d) else d.positive(x)})")


@draws("jt", "lgamma digamma safe_log", 0.3)
def _special_function(d: Draw, name: str) -> Call:
    x = d.positive(d.var())
    return Call(f"{name}({x})", f"{name.replace('safe_', '')}({x})")


@draws("jt", "igamma", 0.1)
def _incomplete_gamma(d: Draw, name: str) -> Call:
    x = d.positive(d.small(d.var()))
    return Call(f"{name}({d.positive(d.small(d.like(x)))}, {x})", is_smooth=False)


@draws("jt", "acos asin atanh tan erfinv acosh", 0.5)
def _function_of_an_interval(d: Draw, name: str) -> Call:
    x = _anything(d)
    x = x if _leaves_its_domain(d) else d.within_one(x)
    return Call(f"{name}({x} + 2)" if name == "jt.acosh" else f"{name}({x})")


@draws("nn", "gelu elu leaky_relu hardtanh softplus")
def _activation(d: Draw, name: str) -> Call:
    settings = {
        "gelu": f"approximate={d.pick('none', 'tanh')!r}",
        "elu": d.pick("1.0", "0.5"),
        "leaky_relu": d.pick("0.125", "0.01"),
        "hardtanh": "-0.5, 1.5",
        "softplus": d.pick("1.0", "2.0, 3.0"),
    }
    arguments = f"({d.var(empty=True)}, {settings[short(name)]})"
    return Call(name + arguments, name.replace("nn.elu", "ref.elu") + arguments)


@draws("jt", "add multiply", 9)
@draws("jt", "subtract", 4)
@draws("jt", "less less_equal greater greater_equal", 0.6)
def _operator(d: Draw, name: str) -> Call:
    x = _anything(d, NUMBER)
    return _between(d, name, x, d.number(x) if d.chance(0.3) else d.beside(x, NUMBER, wild=True))


@draws("jt", "equal not_equal", 0.6)
def _equality(d: Draw, name: str) -> Call:
    """Noise seldom makes two floats equal, so it could not excuse a rounding that does."""
    x = d.var(NUMBER, wild=True, empty=True, exact=True)
    if d.chance(0.3):
        return _between(d, name, x, d.pick(0, 1, 2, *[0.5] * x.is_float))
    y = d.beside(x, NUMBER, wild=True)
    d.need(y.is_exact)
    return _between(d, name, x, y)


def _between(d: Draw, name: str, *operands: object) -> Call:
    a, b = d.rng.sample(operands, 2)
    symbol = _SYMBOLS[short(name)]
    ours = d.pick(f"{a} {symbol} {b}", f"{name}({a}, {b})")
    return Call(ours, f"{a} {symbol} {b}")


@draws("jt", "divide", 3)
def _divide(d: Draw, name: str) -> Call:
    x = _anything(d, NUMBER)
    if d.chance(0.3):
        return Call(f"{x} / {d.pick(2, 3, 0.5)}")
    y = d.beside(x, NUMBER, wild=True)
    return Call(f"{name}({x}, {y if _leaves_its_domain(d) else d.nonzero(y)})")


@draws("jt", "floor_divide mod", 0.8)
def _whole_division(d: Draw, name: str) -> Call:
    x = d.var(_SIGNED, empty=True)
    y = d.pick(2, 3, -2) if d.chance() else d.nonzero(d.beside(x, [x.dtype]))
    theirs = f"{x} // {y}" if name == "jt.floor_divide" else f"{x} % {y}"
    return Call(f"{name}({x}, {y})", theirs, is_smooth=name == "jt.mod")


@draws("jt", "pow", 1.5)
def _power(d: Draw, name: str) -> Call:
    x = _anything(d, NUMBER)
    if not x.is_float or d.chance():
        return Call(f"{x} ** {d.pick(2, 2, 3, 1, 0)}")
    exponent = d.pick(0.5, -1, 1.5, -0.5) if d.chance() else d.small(d.beside(x, FLOAT))
    return Call(f"{name}({d.positive(d.small(x))}, {exponent})")


@draws("jt", "maximum minimum", 1.5)
def _extreme(d: Draw, name: str) -> Call:
    x = _anything(d, NUMBER)
    y = d.number(x) if d.chance(0.3) else d.beside(x, NUMBER, wild=True)
    return exact(f"{name}({x}, {y})", f"{name}(*ref.alike({x}, {y}))")


@draws("jt", "atan2 hypot", 0.5)
def _plane(d: Draw, name: str) -> Call:
    x = d.var(empty=True)
    return Call(f"{name}({d.nonzero(x)}, {d.beside(x, FLOAT)})")


@draws("jt", "logical_and logical_or logical_xor", 0.4)
def _logic(d: Draw, name: str) -> Call:
    x = _anything(d, d.pick(BOOL, BOOL, ANY))
    return exact(f"{name}({x}, {d.beside(x, d.pick(BOOL, ANY))})")


@draws("jt", "bitwise_and bitwise_or bitwise_xor bitwise_not", 0.4)
def _bits(d: Draw, name: str) -> Call:
    x = _anything(d, INTEGER + BOOL)
    if name == "jt.bitwise_not":
        return exact(f"{name}({x})")
    return exact(f"{name}({x}, {d.beside(x, INTEGER if x.dtype != 'bool' else BOOL)})")


@draws("jt", "left_shift right_shift", 0.4)
def _shift(d: Draw, name: str) -> Call:
    x = _anything(d, INTEGER)
    bits = d.between(0, 7) if d.chance() else d.new(x.shape, x.dtype, 0, 7)
    return exact(f"{name}({x}, {bits})", f"jt.bitwise_{short(name)}({x}, {bits})")


@draws("jt", "where ternary", 1.5)
def _choice(d: Draw, name: str) -> Call:
    x = _anything(d, NUMBER)
    mask, y = d.beside(x, BOOL), d.number(x) if d.chance(0.3) else d.shaped(x.shape, NUMBER, True)
    return exact(f"{name}({mask}, {x}, {y})", f"jt.where({mask}, *ref.alike({x}, {y}))")


@draws("jt", "masked_fill")
def _masked_fill(d: Draw, name: str) -> Call:
    x = _anything(d, NUMBER)
    value = "-np.inf" if x.is_float and d.draft.is_wild and d.chance() else d.number(x)
    return Call(f"{name}({x}, {d.shaped(x.shape[-d.between(1, x.rank) :], BOOL)}, {value})")


@draws("jt", "clamp", 1.5)
@draws("jt", "safe_clip", 0.3)
def _clamp(d: Draw, name: str) -> Call:
    x = _anything(d, NUMBER)
    low, high = d.pick((-1, 0.5), (0, 6), (0.25, 1)) if x.is_float else (1, 3)
    theirs = f"jt.clamp({x}, {low}, {high})"
    return Call(f"{name}({x}, {low}, {high})", theirs, "nothing", is_smooth=name == "jt.clamp")


@draws("jt", "lerp", 0.5)
def _lerp(d: Draw, name: str) -> Call:
    x = d.var(empty=True)
    return Call(f"{name}({x}, {d.like(x)}, {0.25 if d.chance() else d.like(x)})")


@draws("jt", "cast", 3)
@draws("jt", "type_as to", 0.3)
def _cast(d: Draw, name: str) -> Call:
    x = _anything(d, ANY)
    argument = d.var(ANY) if name == "jt.type_as" else repr(d.pick(d.dtype(), *ANY))
    return Call(f"{name}({x}, {argument})", f"{x}")


@draws("jt", "clone copy contiguous ascontiguousarray cpu float_auto as_tensor", 0.15)
@draws("nn", "identity", 0.15)
def _same(d: Draw, name: str) -> Call:
    x = _anything(d, ["float32"] if name == "jt.float_auto" else ANY)
    return exact(f"{name}({x}).to({x}.device)" if name == "jt.cpu" else f"{name}({x})", f"{x}")


@draws("jt", "detach")
def _detach(d: Draw, name: str) -> Call:
    x = _anything(d)
    return exact(f"{name}({x})", f"{x}.detach()")


@draws("jt", "unary binary", 0.2)
def _by_name(d: Draw, name: str) -> Call:
    x = _anything(d)
    if name == "jt.unary":
        op = d.pick("sin", "abs", "tanh")
        return Call(f"{name}({x}, {op!r})", f"jt.{op}({x})")
    op, y = d.pick("add", "multiply", "maximum"), d.like(x)
    return Call(f"{name}({x}, {y}, {op!r})", f"jt.{op}({x}, {y})")
