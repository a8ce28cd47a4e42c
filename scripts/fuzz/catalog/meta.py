"""The meta-operators, with index strings of their own."""

from collections.abc import Sequence

from scripts.fuzz.catalog.entries import draws, exact
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import ANY, NUMBER, Draw
from scripts.fuzz.values import most_elements


def _index(d: Draw, rank: int) -> str:
    """What is divided is never negative, so that C and Python agree."""
    i, j = (f"i{d.between(0, rank - 1)}" for _ in range(2))
    a, b = d.between(2, 4), d.between(0, 3)
    forms = [i, i, i, f"{i}+{j}-{b}", f"{i}*{a}+{j}-{b}", f"{i}/{a}", f"{i}%{a}", f"{b + 4}-{i}"]
    return d.pick(*forms, f"({i}+{j})/{a}", f"{i}/{a}*{a}+{j}", f"{i}-{j}", f"{i}*{j}", f"{b}")


def _mapping(indexes: Sequence[str], rank: int) -> str:
    axes = ", ".join(f"i{n}" for n in range(rank))
    return f"lambda {axes}: [{', '.join(indexes).replace('/', '//')}]"


@draws("jt", "reindex", 3)
def _reindex(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, wild=True, empty=True)
    shape = d.shape(d.between(1, 4), may_be_empty=True)
    indexes, overflow = [_index(d, len(shape)) for _ in x.shape], d.pick(0, 0, 1)
    theirs = f"ref.reindex({x}, {shape}, {_mapping(indexes, len(shape))}, {overflow})"
    return exact(f"{name}({x}, {shape}, {indexes}, {overflow})", theirs)


@draws("jt", "reindex_reduce", 3)
def _reindex_reduce(d: Draw, name: str) -> Call:
    y = d.var(NUMBER, wild=True, empty=True)
    shape = [d.pick(d.size(20), *y.shape) for _ in range(d.between(1, 3))]
    d.need(most_elements(shape) <= d.draft.most_elements)
    indexes = [_index(d, y.rank) for _ in shape]
    op = d.pick("add", "add", "maximum") if y.is_float and y.is_finite else "add"
    ours = f"{name}({y}, {op!r}, {shape}, {indexes})"
    start = 0 if op == "add" else "-np.inf"
    theirs = f"ref.reindex_reduce({y}, {op!r}, {shape}, {_mapping(indexes, y.rank)}, {start})"
    if op == "maximum":
        return Call(f"{ours}.clamp(-3)", f"{theirs}.clamp(-3)", "nothing")
    return Call(ours, theirs)


@draws("jt", "reindex_var", 0.6)
def _reindex_var(d: Draw, name: str) -> Call:
    x, shape = d.var(NUMBER, (1, 2, 3), wild=True), d.shape(d.between(1, 2))
    indexes = [d.new(shape, "int32", -1, size + 0) for size in x.shape]
    return exact(f"{name}({x}, {indexes})", f"ref.reindex({x}, {shape}, lambda *_: {indexes})")


@draws("jt", "broadcast", 1.5)
def _broadcast(d: Draw, name: str) -> Call:
    x = d.var(ANY, wild=True, empty=True)
    axis = d.between(0, x.rank)
    shape = [*x.shape[:axis], d.size(20), *x.shape[axis:]]
    return exact(f"{name}({x}, {shape}, [{axis}])", f"{x}.unsqueeze({axis}).expand({shape})")


@draws("jt", "index", 0.6)
def _coordinates(d: Draw, name: str) -> Call:
    x = d.var(ANY, wild=True, empty=True)
    axis = d.between(0, x.rank - 1)
    return exact(f"{name}({x.shape}, {axis})", f"jt.tensor(np.indices({x.shape})[{axis}])")
