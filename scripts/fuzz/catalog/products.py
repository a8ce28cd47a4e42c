"""Sums of products, in their many spellings."""

from scripts.fuzz.catalog.entries import draws
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import FLOAT, NUMBER, Draw
from scripts.fuzz.values import Value, most_elements


def _factor(d: Draw, *ranks: int) -> Value:
    return d.var(NUMBER if d.chance(0.15) else FLOAT, ranks, wild=True, empty=True)


def columns_for(d: Draw, x: Value) -> int:
    """A size for a result's last axis, with which the result and a weight both have room."""
    rows = max(most_elements(x.shape[:-1]), most_elements(x.shape[-1:]))
    return d.size(min(d.draft.most_elements // rows, 300))


@draws("jt", "matmul", 6)
@draws("jt", "mm bmm matmul_transpose bmm_transpose")
def _matrix_product(d: Draw, name: str) -> Call:
    ranks = (3,) if "bmm" in name else (1, 2, 2, 3, 4) if name == "jt.matmul" else (2,)
    x = _factor(d, *ranks)
    batch = x.shape[:-2] if "bmm" in name or d.chance() else []
    sides = [x.shape[-1], columns_for(d, x)]
    if name.endswith("transpose"):
        y = d.weight(x, [*batch, *reversed(sides)], sides[0])
        return Call(f"{name}({x}, {y})", f"{x} @ {y}.mT")
    if name == "jt.matmul" and x.rank > 1 and d.chance(0.25):
        other = d.shaped(x.shape, [x.dtype])
        return Call(d.pick(f"{x} @ {other}.transpose(-1, -2)", f"{x}.transpose(-1, -2) @ {other}"))
    is_vector = name == "jt.matmul" and d.chance(0.1)
    return Call(f"{name}({x}, {d.weight(x, sides[:1] if is_vector else batch + sides, sides[0])})")


@draws("nn", "linear", 4)
def _linear(d: Draw, name: str) -> Call:
    x = d.var(ranks=(2, 3), empty=True)
    columns = columns_for(d, x)
    weight = d.weight(x, [columns, x.shape[-1]], x.shape[-1])
    return Call(f"{name}({x}, {weight}, {d.like(x, columns) if d.chance() else None})")


@draws("jt", "multiply", 1.5)
def _by_hand(d: Draw, name: str) -> Call:
    x = _factor(d, 2)
    y = d.weight(x, [x.shape[1], columns_for(d, x)], x.shape[1])
    scale = d.pick("", " * 2", " + 1")
    terms = f"{x}.unsqueeze(2) * {y}.unsqueeze(0){scale}"
    # Narrow integers wrap before the sum widens them.
    # Half floats would be rounded once more here than in the answer.
    return Call(f"({terms}).sum(1)", f"ref.wrapped({terms}, {x.dtype!r}).sum(1)")


@draws("jt", "einsum", 2)
def _einsum(d: Draw, name: str) -> Call:
    x = d.var(ranks=(1, 2, 3))
    sizes = dict(zip("abc", x.shape, strict=False)) | {"p": d.size(20), "q": d.size(9)}
    terms = ["abc"[: x.rank]]
    terms += ["".join(d.rng.sample(sorted(sizes), d.between(1, 3))) for _ in range(d.pick(1, 1, 2))]
    letters = sorted(set("".join(terms)))
    result = "".join(d.rng.sample(letters, d.between(0, min(len(letters), 3))))
    d.need(most_elements([sizes[letter] for letter in letters]) <= 30 * d.draft.most_elements)
    others = [d.weight(x, [sizes[letter] for letter in term], 16) for term in terms[1:]]
    return Call(f"{name}('{','.join(terms)}->{result}', {', '.join(map(str, [x, *others]))})")


@draws("jt", "dot tensordot", 0.5)
def _dot(d: Draw, name: str) -> Call:
    x = _factor(d, 1, 2, 3)
    count = 1 if name == "jt.dot" else d.between(1, x.rank)
    shared = x.shape[-count:]
    y = d.weight(x, [*shared, d.size(20)], most_elements(shared))
    ours = f"{name}({x}, {y})" if name == "jt.dot" else f"{name}({x}, {y}, {count})"
    return Call(ours, f"jt.tensordot({x}, {y}, {count})")


@draws("jt", "outer kron", 0.4)
def _outer(d: Draw, name: str) -> Call:
    x = _factor(d, 1) if name == "jt.outer" else _factor(d, 1, 2)
    y = d.like(x, *(d.size(9) for _ in x.shape))
    return Call(f"{name}({x}, {y})", f"{name}({x}.contiguous(), {y}.contiguous())")


@draws("jt", "cross", 0.3)
def _cross(d: Draw, name: str) -> Call:
    x = d.shaped([*d.shape(2)[: d.between(0, 2)], 3], FLOAT)
    return Call(f"{name}({x}, {d.like(x)}, -1)")


@draws("jt", "baddbmm", 0.5)
def _biased(d: Draw, name: str) -> Call:
    x = d.var(ranks=[3])
    (batch, rows, depth), columns = x.shape, columns_for(d, x)
    y, bias = d.weight(x, [batch, depth, columns], depth), d.like(x, batch, rows, columns)
    return Call(f"{name}({bias}, {x}, {y}, beta={d.pick(1, 0.5)}, alpha={d.pick(1, 2)})")


@draws("nn", "bilinear", 0.3)
def _bilinear(d: Draw, name: str) -> Call:
    x, width, columns = d.var(ranks=[2]), d.size(9), d.size(9)
    weight = d.weight(x, [columns, x.shape[1], width], x.shape[1] * width)
    return Call(f"{name}({x}, {d.like(x, x.shape[0], width)}, {weight}, {d.like(x, columns)})")


@draws("jt", "tensor_expression", 0.5)
def _users_own(d: Draw, name: str) -> Call:
    x = d.var(["float32", "float64"], [2])
    y = d.like(x, d.size(20), x.shape[1])
    return Call(f"custom.distances({x}, {y})", f"({x}[:, None] - {y}).square().sum(2)")
