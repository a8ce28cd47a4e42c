"""Operators that fold axes."""

from scripts.fuzz.catalog.entries import draws, exact, short
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import ANY, BOOL, FLOAT, INTEGER, NUMBER, Draw
from scripts.fuzz.values import Value, most_elements

# A longer product may overflow in one order of its factors and not in another.
_LONGEST_PRODUCT = 9
# Each derivative divides by the factors once more. Below this a fourth overflows float32.
_LEAST_DIVISOR = 1e-9


def _over(d: Draw, x: Value) -> str:
    """Axes and whether they are kept, as both sides take them."""
    return f"{d.axes(x)}, keepdim={d.chance()}"


@draws("jt", "sum", 6)
def _sum(d: Draw, name: str) -> Call:
    x = d.var(ANY, wild=True, empty=True)
    return Call(f"{name}({x})" if d.chance(0.2) else f"{name}({x}, {_over(d, x)})")


@draws("jt", "mean", 4)
def _mean(d: Draw, name: str) -> Call:
    x = d.var(wild=True, empty=True)
    return Call(f"{name}({x})" if d.chance(0.2) else f"{name}({x}, {_over(d, x)})")


@draws("jt", "amax amin", 2)
def _extreme(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, wild=True)
    return exact(f"{name}({x}, {_over(d, x)})")


@draws("jt", "reduce", 0.3)
def _by_name(d: Draw, name: str) -> Call:
    x = d.var(NUMBER)
    (ours, theirs), over = d.pick(("add", "sum"), ("maximum", "amax")), _over(d, x)
    return Call(f"{name}({x}, {ours!r}, {over})", f"jt.{theirs}({x}, {over})")


@draws("jt", "all any", 0.5)
def _quantifier(d: Draw, name: str) -> Call:
    x = d.var(d.pick(BOOL, ANY), wild=True, empty=True)
    return exact(f"{name}({x}, {_over(d, x)})")


@draws("jt", "prod cumprod", 0.7)
def _product(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, empty=True)
    axis = d.axis(x)
    if x.is_float and most_elements([x.shape[axis]]) > _LONGEST_PRODUCT:
        x = d.derived("jt.sin", f"{x}.sin() / 64 + 1")
    is_smooth = x.dtype == "float64" or x.least_nonzero > _LEAST_DIVISOR
    return Call(f"{name}({x}, {axis})", f"{name}(divided_out({x}), {axis})", is_smooth=is_smooth)


@draws("jt", "reduce_bitwise_and reduce_bitwise_or reduce_bitwise_xor reduce_logical_xor", 0.2)
def _bits(d: Draw, name: str) -> Call:
    x = d.var(BOOL if "logical" in name else INTEGER, empty=True)
    axis, op = d.axis(x), short(name).removeprefix("reduce_")
    start = -1 if op.endswith("and") else 0
    return exact(f"{name}({x}, {axis})", f"ref.folded(jt.{op}, {x}, {axis}, {start})")


@draws("jt", "argmax argmin arg_reduce", 0.7)
def _position(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, wild=True)
    op = d.pick("max", "min") if name == "jt.arg_reduce" else name[-3:]
    arguments = f"{d.axis(x)}, {d.chance()}"
    ours = f"{name}({x}, {f'{op!r}, ' * (name == 'jt.arg_reduce')}{arguments})"
    # Tied values share the gradient here, where PyTorch gives it to the first.
    return Call(ours, f"jt.{op}({x}, {arguments})[::-1]", "nothing", is_smooth=False)


@draws("jt", "var std")
def _spread(d: Draw, name: str) -> Call:
    x = d.var()
    ours = f"{name}({x}, {_over(d, x)}, correction={d.pick(0, 1)})"
    return Call(ours, f"divided_out({ours})" if name == "jt.std" else ours)


@draws("jt", "logsumexp")
def _log_sum(d: Draw, name: str) -> Call:
    x = d.var()
    return Call(f"{name}({x}, {_over(d, x)})")


@draws("jt", "norm", 0.7)
@draws("linalg", "norm vector_norm", 0.3)
def _norm(d: Draw, name: str) -> Call:
    x = d.nonzero(d.var())
    arguments = f"{x}, {d.pick(1, 2, 2, 3, 'np.inf')}, {d.axis(x)}, {d.chance()}"
    return Call(f"{name}({arguments})")


@draws("linalg", "matrix_norm", 0.2)
def _matrix_norm(d: Draw, name: str) -> Call:
    return Call(f"{name}({d.nonzero(d.var(ranks=(2, 3, 4)))}, {d.pick(1, repr('fro'), 'np.inf')})")


@draws("nn", "normalize", 0.7)
def _normalize(d: Draw, name: str) -> Call:
    x = d.nonzero(d.var())
    return Call(f"{name}({x}, {d.pick(1, 2, 2)}, {d.axis(x)})")


@draws("nn", "softmax", 3)
@draws("nn", "log_softmax", 1.5)
def _softmax(d: Draw, name: str) -> Call:
    x = d.var(FLOAT, wild=True, empty=True)
    return Call(f"{name}({x}, {d.axis(x)})")


@draws("jt", "cumsum", 1.5)
def _running_sum(d: Draw, name: str) -> Call:
    x = d.var(ANY, wild=True, empty=True)
    return Call(f"{name}({x}, {d.axis(x)})")
