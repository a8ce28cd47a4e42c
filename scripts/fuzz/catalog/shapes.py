"""Operators that move elements, whatever their values."""

from collections.abc import Collection

from scripts.fuzz.catalog.entries import draws, exact
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import ANY, NUMBER, Draw
from scripts.fuzz.values import Value


def _anything(d: Draw, ranks: Collection[int] = (1, 2, 3, 4, 5), fixed: bool = False) -> Value:
    return d.var(ANY, ranks, wild=True, empty=True, fixed=fixed)


@draws("jt", "reshape", 5)
def _reshape(d: Draw, name: str) -> Call:
    x = _anything(d)
    if x.is_fixed:
        return exact(f"{name}({x}, {d.factors(x, d.between(1, 5))})")
    return exact(f"{name}({x}, {d.rng.sample([-1, d.pick(*x.shape)], 2)})")


@draws("jt", "view_as", 0.2)
def _view_as(d: Draw, name: str) -> Call:
    x = _anything(d)
    other = d.like(x, *reversed(x.shape))
    return exact(f"{name}({x}, {other})", f"{x}.reshape({other}.shape)")


@draws("jt", "permute", 4)
def _permute(d: Draw, name: str) -> Call:
    x = _anything(d, (2, 3, 4, 5))
    return exact(f"{name}({x}, {d.rng.sample(range(x.rank), x.rank)})")


@draws("jt", "transpose", 3)
def _transpose(d: Draw, name: str) -> Call:
    x = _anything(d, (2, 3, 4, 5))
    a, b = d.rng.sample(range(x.rank), 2)
    return exact(f"{name}({x}, {a}, {b})")


@draws("jt", "t")
def _matrix_transpose(d: Draw, name: str) -> Call:
    return exact(f"{name}({_anything(d, [2])})")


@draws("jt", "flatten")
def _flatten(d: Draw, name: str) -> Call:
    x = _anything(d)
    first = d.between(0, x.rank - 1)
    return exact(f"{name}({x}, {first}, {d.between(first, x.rank - 1)})")


@draws("jt", "unsqueeze")
def _unsqueeze(d: Draw, name: str) -> Call:
    x = _anything(d)
    return exact(f"{name}({x}, {d.between(-x.rank - 1, x.rank)})")


@draws("jt", "squeeze", 0.5)
def _squeeze(d: Draw, name: str) -> Call:
    x = _anything(d, fixed=True)
    d.need(1 in x.shape)
    return exact(f"{name}({x}, {x.shape.index(1)})")


@draws("jt", "expand")
def _expand(d: Draw, name: str) -> Call:
    x = _anything(d, fixed=True)
    shape = [d.size(9)] * d.chance() + [d.size(20) if size == 1 else size for size in x.shape]
    return exact(f"{name}({x}, {shape})", f"{x}.expand({shape})")


@draws("jt", "concat", 3)
def _concat(d: Draw, name: str) -> Call:
    x = _anything(d)
    axis, parts = d.between(0, x.rank - 1), [x]
    for _ in range(d.pick(1, 1, 2, 4)):
        shape = list(x.shape)
        shape[axis] = d.pick(shape[axis], d.size(20), 0 if d.style.has_empty_axes else 1)
        parts.append(d.shaped(shape, [x.dtype], wild=True))
    return exact(f"{name}({d.rng.sample(parts, len(parts))}, {axis})")


@draws("jt", "stack")
def _stack(d: Draw, name: str) -> Call:
    x = _anything(d)
    parts = [x, *(d.like(x) for _ in range(d.between(0, 3)))]
    return exact(f"{name}({parts}, {d.between(0, x.rank)})")


@draws("jt", "split chunk unbind", 0.7)
def _cut(d: Draw, name: str) -> Call:
    x = d.var(ANY, wild=True, fixed=True)
    axis = d.axis(x)
    size = x.shape[axis]
    if name == "jt.unbind":
        d.need(size <= 4)
        return exact(f"{name}({x}, {axis})")
    first = d.between(1, size - 1)
    how = d.between(2, 4) if name == "jt.chunk" else d.pick([first, size - first], size // 3 + 1)
    return exact(f"{name}({x}, {how}, {axis})")


@draws("jt", "flip")
def _flip(d: Draw, name: str) -> Call:
    x = _anything(d)
    return exact(f"{name}({x}, {d.axes(x)})")


@draws("jt", "roll")
def _roll(d: Draw, name: str) -> Call:
    x = _anything(d)
    axes = d.axes(x)
    return exact(f"{name}({x}, {[d.between(-9, 9) for _ in axes]}, {axes})")


@draws("jt", "repeat")
def _repeat(d: Draw, name: str) -> Call:
    x = _anything(d)
    counts = [d.pick(1, 1, 2, 3) for _ in range(x.rank + d.chance(0.2))]
    return exact(f"{name}({x}, {counts})", f"{x}.repeat({counts})")


@draws("jt", "repeat_interleave", 0.7)
def _interleave(d: Draw, name: str) -> Call:
    x = _anything(d)
    axis = d.axis(x)
    if d.chance(0.7):
        return exact(f"{name}({x}, {d.between(1, 3)}, {axis})")
    d.need_sizes_from_data()
    return exact(f"{name}({x}, {d.new([x.shape[axis]], 'int32', 0, 3)}, {axis})")


@draws("jt", "tril triu", 0.6)
def _triangle(d: Draw, name: str) -> Call:
    return exact(f"{name}({_anything(d, (2, 3, 4))}, {d.between(-2, 2)})")


@draws("jt", "diag", 0.4)
def _diag(d: Draw, name: str) -> Call:
    x = _anything(d, (1, 2))
    d.need(max(x.shape) < 300)
    return exact(f"{name}({x}, {d.between(-2, 2)})")


@draws("jt", "diagonal", 0.5)
def _diagonal(d: Draw, name: str) -> Call:
    x = _anything(d, (2, 3, 4))
    a, b = d.rng.sample(range(x.rank), 2)
    return exact(f"{name}({x}, {d.between(-2, 2)}, {a}, {b})")


@draws("jt", "meshgrid", 0.3)
def _meshgrid(d: Draw, name: str) -> Call:
    x = _anything(d, [1])
    return exact(f"{name}({x}, {d.like(x, d.size(9))}, indexing={d.pick('ij', 'xy')!r})")


@draws("nn", "pad", 3)
def _pad(d: Draw, name: str) -> Call:
    mode = d.pick("constant", "constant", "reflect", "replicate", "circular")
    if mode == "constant":
        x = d.var(NUMBER, wild=True, empty=True)
        padding = [d.pick(0, 1, 1, 2, 5, -1) for _ in range(2 * d.between(1, x.rank))]
        return exact(f"{name}({x}, {padding}, value={d.pick(0, 0, 3)})")
    x = d.var(ranks=(3, 4), wild=True)
    return exact(f"{name}({x}, {[d.between(0, 3) for _ in range(2 * x.rank - 4)]}, {mode!r})")
