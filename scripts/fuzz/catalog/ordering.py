"""Sorting, searching and counting."""

from scripts.fuzz.catalog.entries import draws, exact
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import INTEGER, NUMBER, WIDE_FLOAT, Draw


@draws("jt", "sort argsort", 2)
def _sort(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, wild=True, empty=True)
    arguments = f"{x}, dim={d.axis(x)}, descending={d.chance()}, stable=True"
    return exact(f"{name}({arguments})", f"jt.sort({arguments}){'[::-1]' * (name != 'jt.sort')}")


@draws("jt", "topk", 2)
@draws("jt", "kthvalue")
def _rank(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, wild=True)
    axis = d.axis(x)
    count, largest = d.between(1, min(x.shape[axis], d.pick(3, 40))), d.chance()
    if name == "jt.topk":
        theirs = f"ref.ranked({x}, {axis}, {largest}, 0, {count})"
        return exact(f"{name}({x}, {count}, {axis}, {largest})", theirs)
    theirs = f"ref.ranked({x}, {axis}, False, {count - 1}, 1)"
    return exact(f"{name}({x}, {count}, {axis}, True)", theirs)


@draws("jt", "median", 0.6)
def _median(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, wild=True)
    call = f"{name}({x}, {d.axis(x)})"
    return Call(call, f"{call}[0]", "nothing", is_smooth=False)


@draws("jt", "searchsorted", 0.6)
def _search(d: Draw, name: str) -> Call:
    x = d.var(NUMBER)
    steps = d.new([d.size()], x.dtype, -3, 3, "rising")
    call = f"{name}({steps}, {x}.contiguous(), right={d.chance()})"
    return exact(call)


@draws("jt", "isin", 0.4)
def _membership(d: Draw, name: str) -> Call:
    x = d.var(INTEGER, empty=True)
    return exact(f"{name}({x}, {d.like(x, d.size(40))}, invert={d.chance()})")


@draws("jt", "unique", 0.6)
def _unique(d: Draw, name: str) -> Call:
    d.need_sizes_from_data()
    x = d.var(NUMBER, exact=True)
    call = f"{name}({x}, return_inverse={d.chance()}, return_counts={d.chance()})"
    return Call(call, rounds="nothing", is_smooth=False)


@draws("jt", "histc", 0.4)
def _histogram(d: Draw, name: str) -> Call:
    x = d.var(WIDE_FLOAT)
    return Call(f"{name}({x}, {d.pick(1, 4, 16)}, -2, 2)", is_smooth=False)


@draws("jt", "knn", 0.3)
def _neighbours(d: Draw, name: str) -> Call:
    x = d.var(WIDE_FLOAT, [3])
    known = d.like(x, x.shape[0], d.between(3, 20), x.shape[2])
    distances = f"({x}[:, :, None] - {known}[:, None]).square().sum(3)"
    return Call(f"{name}({x}, {known}, 3)", f"ref.ranked({distances}, 2, False, 0, 3)")


@draws("jt", "nms", 0.2)
def _suppression(d: Draw, name: str) -> Call:
    d.need_sizes_from_data()
    corners = d.new([d.size(20), 5], "float32", 0, 4)
    boxes = d.derived("jt.concat", f"jt.concat([{corners}[:, :2], {corners}[:, 2:] + 4], 1)")
    return Call(f"{name}({boxes}, 0.37)", f"ref.unsuppressed({boxes}, 0.37)", "nothing")


@draws("jt", "candidate", 0.2)
def _candidates(d: Draw, name: str) -> Call:
    d.need_sizes_from_data()
    x = d.new([d.size(20), 2], "int32", 0, 9)
    theirs = f"ref.greedy(range(len({x})), lambda i, j: {x}[j, 0] > {x}[i, 1])"
    return exact(f"{name}({x}, '@x(j, 0) > @x(i, 1)')", theirs)
