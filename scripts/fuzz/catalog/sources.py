"""Operators that make values of nothing. A random one is reduced to what must hold of it."""

from scripts.fuzz.catalog.entries import draws, exact, short
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import ANY, NUMBER, WIDE_FLOAT, Draw

_FILLS = {"zeros": 0, "ones": 1, "full": 3, "empty": 0}


@draws("jt", " ".join(f"{fill} new_{fill}" for fill in _FILLS) + " zeros_like ones_like full_like")
def _filled(d: Draw, name: str) -> Call:
    x = d.var(NUMBER, wild=True, empty=True)
    fill = short(name).removeprefix("new_").removesuffix("_like")
    first = f"{x}" if "like" in name else f"{x}, {x.shape}" if "new" in name else f"{x.shape}"
    ours = f"{name}({first}{', 3' * (fill == 'full')}, dtype={d.dtype(NUMBER)!r})"
    ours += ".fill_(0)" * (fill == "empty")
    return Call(ours, f"jt.full({x.shape}, {_FILLS[fill]})", "nothing", is_smooth=False)


@draws("jt", "arange", 2)
def _range(d: Draw, name: str) -> Call:
    x = d.var(ANY, wild=True, empty=True)
    return exact(f"{name}({x.shape[-1]})" if d.chance() else f"{name}(3, {d.size() + 3}, 2)")


@draws("jt", "linspace")
def _spaced(d: Draw, name: str) -> Call:
    return Call(f"{name}(-1, {d.pick(0, 2.5)}, {d.var(ANY).shape[-1]})", is_smooth=False)


@draws("jt", "eye")
def _eye(d: Draw, name: str) -> Call:
    return Call(f"{name}({d.size(40)}, {d.size(40)})", rounds="nothing", is_smooth=False)


@draws("jt", "array array64 from_numpy")
def _literal(d: Draw, name: str) -> Call:
    array = f"np.array({[d.pick(0.5, -1.0, 2.0, 0.0) for _ in range(d.size(5))]})"
    return Call(f"{name}({array})", f"jt.tensor({array})", "nothing", is_smooth=False)


@draws("jt", "rand random randn normal randint rand_like randn_like randint_like bernoulli", 0.5)
def _random(d: Draw, name: str) -> Call:
    x = d.var(WIDE_FLOAT, empty=True)
    arguments = {
        "normal": f"0.5, 0.01, {x.shape}",
        "randint": f"0, 2, {x.shape}",
        "randint_like": f"{x}, 0, 2",
        "bernoulli": f"{x}.sigmoid()",
    }.get(short(name), f"{x}" if "like" in name else f"{x.shape}")
    # Each use of a draw sees the same numbers, though they are computed anew in each kernel.
    holds = "(r.abs() < 9)" if "randn" in name else "(r >= 0) & (r <= 1)"
    again = "(r.flip([0]).stop_fuse().flip([0]) == r)"
    ours = f"(lambda r: {holds} & {again})({name}({arguments}))"
    return exact(ours, f"jt.ones({x.shape})")


@draws("jt", "randperm multinomial", 0.5)
def _permutation(d: Draw, name: str) -> Call:
    count = d.size(40)
    drawn = f"{count}" if name == "jt.randperm" else f"jt.ones({count}), {count}"
    return exact(f"{name}({drawn}).sort()[0]", f"jt.arange({count})")
