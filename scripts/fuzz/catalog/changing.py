"""Statements that give a variable a new value."""

from collections.abc import Sequence

from scripts.fuzz.catalog import selecting
from scripts.fuzz.catalog.entries import draws, short
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import BOOL, FLOAT, INTEGER, NUMBER, Draw
from scripts.fuzz.values import Value

# With their arguments.
_METHODS = {
    "mul_": "{y}",
    "sub_": "{y}",
    "div_": "3",
    "pow_": "2",
    "lerp_": "{y}, 0.25",
    "masked_fill_": "{mask}, 0.5",
    "cumsum_": "{axis}",
    "softmax_": "{axis}",
    "log_softmax_": "{axis}",
    "flip_": "[{axis}]",
    "roll_": "[1], [{axis}]",
    "tril_": "",
    "copy_": "{y}",
    "fill_": "3",
    "zero_": "",
}


def _target(d: Draw, kinds: Sequence[str] = FLOAT) -> Value:
    state = [x for x in d.draft.live.values() if x.is_state and x.dtype in kinds and x.is_finite]
    x = d.known(state) if state and d.chance(0.6) else d.var(kinds)
    d.need(not x.is_aliased)
    return x


@draws("Var", "__iadd__ __isub__ __imul__", 2)
@draws("jt", "add_ multiply_")
def _operator(d: Draw, name: str) -> Call:
    x = _target(d, NUMBER)
    y = d.number(x) if d.chance(0.3) else d.like(x, *x.shape[d.between(0, x.rank - 1) :])
    symbol = "+" if "add" in name else "-" if "sub" in name else "*"
    ours = f"{name}({x}, {y})" if name.startswith("jt") else f"{x}.{short(name)}({y})"
    return Call(ours, f"{x} {symbol} {y}", changes=[x])


@draws("Var", "__itruediv__ __ifloordiv__ __imod__ __ipow__ __imatmul__", 0.4)
@draws("Var", "__iand__ __ior__ __ixor__ __ilshift__ __irshift__", 0.2)
def _rarer_operator(d: Draw, name: str) -> Call:
    is_of_floats = short(name) in ("__itruediv__", "__ipow__", "__imatmul__")
    x = _target(d, FLOAT if is_of_floats else INTEGER)
    y = d.weight(x, [x.shape[-1]] * 2, x.shape[-1]) if "matmul" in name else d.pick(2, 3)
    ours = f"{x}.{short(name)}({y})"
    return Call(ours, ours.replace("__i", "__"), changes=[x])


@draws("Var", " ".join(_METHODS), 0.15)
def _method(d: Draw, name: str) -> Call:
    """The methods with an underscore all assign in one way, so these stand for the others."""
    x = _target(d)
    call = _METHODS[short(name)].format(y=d.like(x), mask=d.shaped(x.shape, BOOL), axis=d.axis(x))
    theirs = {"copy_": f"{call} * 1", "fill_": f"{x} * 0 + 3", "zero_": f"{x} * 0"}
    ours = f"{x}.{short(name)}({call})"
    is_smooth = short(name) not in theirs
    return Call(ours, theirs.get(short(name), ours.replace("_(", "(")), "all", is_smooth, [x])


@draws("Var", "assign update", 2)
def _assign(d: Draw, name: str) -> Call:
    x = _target(d, NUMBER)
    y = d.like(x)
    value = d.pick(f"{y}", f"{y}.flip([0])", f"{x} - {y}", f"{x}.roll([1], [-1]) + {y}")
    # An update drops the history.
    theirs = f"({value}).detach()" if name == "Var.update" else value
    return Call(f"{x}.{short(name)}({value})", theirs, is_smooth=name != "Var.update", changes=[x])


@draws("Var", "swap", 0.4)
def _swap(d: Draw, name: str) -> Call:
    x = _target(d, NUMBER)
    y = d.like(x)
    d.need(y is not x and not y.is_aliased)
    return Call(f"{x}.swap({y})", f"[{y}, {x}]", "nothing", is_smooth=False, changes=[x, y])


@draws("Var", "__setitem__", 5)
def _set(d: Draw, name: str) -> Call:
    x = _target(d, NUMBER)
    where = selecting.subscript(d, x, distinct=True)
    value = selecting.assigned_value(d, x, where)
    return Call(
        f"{x}[{where}] = {value}", f"ref.assigned({x}, np.s_[{where}], {value})", changes=[x]
    )


def _in_place(name: str, x: Value, arguments: str, is_smooth: bool = True) -> Call:
    return Call(f"{name}({arguments})", f"{name[:-1]}({arguments})", "all", is_smooth, [x])


@draws("jt", "abs_ erf_ sigmoid_ clamp_ sqrt_ erfinv_", 0.3)
def _function(d: Draw, name: str) -> Call:
    x = _target(d)
    x = d.positive(x) if name == "jt.sqrt_" else d.within_one(x) if name == "jt.erfinv_" else x
    d.need(not x.is_aliased)
    return _in_place(name, x, f"{x}, -1, 0.5" if name == "jt.clamp_" else f"{x}")


@draws("jt", "scatter_ scatter_add_ scatter_reduce_", 0.7)
def _scatter(d: Draw, name: str) -> Call:
    x = _target(d, NUMBER)
    arguments = selecting.scatter_arguments(d, x, name[:-1])
    return _in_place(name, x, arguments, is_smooth="False" not in arguments)


@draws("jt", "index_add_ index_fill_", 0.5)
def _slices(d: Draw, name: str) -> Call:
    x = _target(d, NUMBER)
    return _in_place(name, x, selecting.slice_arguments(d, x, name[:-1]))


@draws("jt", "masked_scatter_", 0.3)
def _masked(d: Draw, name: str) -> Call:
    x = _target(d, NUMBER)
    return _in_place(name, x, f"{x}, {d.new(x.shape, 'bool')}, {d.like(x)}")
