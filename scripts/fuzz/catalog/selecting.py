"""Subscripts, gathers and scatters."""

from scripts.fuzz.catalog.entries import draws, exact
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import ANY, BOOL, NUMBER, Draw
from scripts.fuzz.values import Value


def _slice(d: Draw, size: int) -> str:
    start, stop = (d.pick("", d.between(0, size // 2)), d.pick("", "", -1, d.between(0, size + 1)))
    return f"{start}:{stop}{d.pick('', '', '', ':2', ':3')}"


def subscript(d: Draw, x: Value, distinct: bool = False) -> str:
    """With integers or with an index Var, which NumPy and PyTorch combine in different ways."""
    shape, has_var = x.shape[: d.between(1, x.rank)], d.chance(0.25)
    parts = []
    for size in shape:
        if size and not has_var and d.chance(0.25):
            is_moving = size >= len(d.draft.sizes) > 1 and not d.style.is_jitted and d.chance()
            parts.append("k" if is_moving else str(d.between(-size, size - 1)))
        else:
            parts.append(d.pick(":", _slice(d, size), _slice(d, size)))
    if has_var:
        axis = d.between(0, len(shape) - 1)
        picks = [d.size(9)] * (not distinct and d.chance(0.3)) + [d.size(shape[axis] + 1)]
        parts[axis] = str(d.indices(picks, shape[axis], distinct))
    elif d.chance(0.15):
        parts.insert(d.between(0, len(parts)), "None")
    return ", ".join(parts)


def _index_along(d: Draw, x: Value, axis: int, distinct: bool = False) -> Value:
    shape = [size if d.chance(0.8) else d.between(min(size, 1), size) for size in x.shape]
    shape[axis] = d.size(x.shape[axis] + 9 * (not distinct))
    if not distinct:
        return d.indices(shape, x.shape[axis])
    shape[axis], shape[-1] = shape[-1], shape[axis]
    index = d.indices(shape, x.shape[axis], distinct=True)
    if axis % x.rank == x.rank - 1:
        return index
    return d.derived("jt.transpose", f"{index}.transpose({axis}, -1)")


@draws("jt", "getitem", 8)
def _get(d: Draw, name: str) -> Call:
    x = d.var(ANY, wild=True, empty=True)
    return exact(f"{x}[{subscript(d, x)}]")


def assigned_value(d: Draw, x: Value, where: str) -> object:
    if d.chance(0.3):
        return d.number(x)
    part = d.derived("jt.getitem", f"{x}[{where}]")
    return d.beside(part, [x.dtype]) if d.chance(0.7) else part


@draws("jt", "setitem", 2)
def _set(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, wild=True, empty=True)
    where = subscript(d, x, distinct=True)
    arguments = f"{x}, np.s_[{where}], {assigned_value(d, x, where)}"
    return Call(f"{name}({arguments})", f"ref.assigned({arguments})")


@draws("jt", "gather", 2)
def _gather(d: Draw, name: str) -> Call:
    x = d.var(ANY, wild=True)
    axis = d.axis(x)
    return exact(f"{name}({x}, {axis}, {_index_along(d, x, axis)})")


def scatter_arguments(d: Draw, x: Value, name: str) -> str:
    """For `scatter`, `scatter_add` or `scatter_reduce`."""
    axis = d.axis(x)
    index = _index_along(d, x, axis, distinct=name == "jt.scatter")
    arguments = f"{x}, {axis}, {index}, {d.like(x, *index.shape)}"
    if name != "jt.scatter_reduce":
        return arguments
    how = d.pick("sum", "amax", "amin", *["mean", "prod"] * x.is_float)
    return f"{arguments}, {how!r}, include_self={d.chance()}"


@draws("jt", "scatter scatter_add scatter_reduce")
def _scatter(d: Draw, name: str) -> Call:
    arguments = scatter_arguments(d, d.var(NUMBER), name)
    # PyTorch lets an element that is left out share the gradient of an equal maximum.
    return Call(f"{name}({arguments})", is_smooth="False" not in arguments)


def slice_arguments(d: Draw, x: Value, name: str) -> str:
    """For `index_select`, `index_add` or `index_fill`."""
    axis = d.axis(x)
    index = d.indices([d.size(40)], x.shape[axis])
    arguments, shape = f"{x}, {axis}, {index}", list(x.shape)
    shape[axis] = index.shape[0]
    if name == "jt.index_add":
        return f"{arguments}, {d.like(x, *shape)}, alpha={d.pick(1, 2)}"
    return f"{arguments}, {d.pick(0, 3)}" if name == "jt.index_fill" else arguments


@draws("jt", "index_select index_add index_fill", 0.8)
def _slices(d: Draw, name: str) -> Call:
    return Call(f"{name}({slice_arguments(d, d.var(NUMBER, wild=True), name)})")


@draws("nn", "embedding")
def _embedding(d: Draw, name: str) -> Call:
    table = d.var(ranks=[2], wild=True)
    index = d.indices(d.shape(2)[: d.between(1, 2)], table.shape[0])
    return exact(f"{name}({index}, {table})")


@draws("nn", "one_hot", 0.4)
def _one_hot(d: Draw, name: str) -> Call:
    classes = d.size(20)
    return exact(f"{name}({d.indices(d.shape(2), classes)}, {classes})")


@draws("jt", "masked_scatter", 0.4)
def _masked_scatter(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, wild=True)
    return exact(f"{name}({x}, {d.new(x.shape, 'bool')}, {d.like(x)})")


@draws("jt", "masked_select nonzero", 0.5)
def _under_a_mask(d: Draw, name: str) -> Call:
    d.need_sizes_from_data()
    mask = d.var(BOOL, empty=True, exact=True)
    if name == "jt.nonzero":
        return exact(f"{name}({mask})")
    x = d.shaped(mask.shape, ANY, wild=True)
    return exact(d.pick(f"{name}({x}, {mask})", f"{x}[{mask}]"))
