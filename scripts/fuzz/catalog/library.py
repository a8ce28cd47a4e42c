"""Recurrent layers, and the modules beside `jt`, `nn` and `linalg`."""

from scripts.fuzz.catalog.entries import draws, exact, short
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import NUMBER, WIDE_FLOAT, Draw
from scripts.fuzz.values import Value

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _cell_weights(d: Draw, x: Value, name: str, hidden: int, suffix: str = "") -> dict[str, Value]:
    rows = _GATES[short(name).removesuffix("Cell")] * hidden
    return {
        f"weight_ih{suffix}": d.weight(x, [rows, x.shape[-1]], 16 * x.shape[-1]),
        f"weight_hh{suffix}": d.weight(x, [rows, hidden], 16 * hidden),
        f"bias_ih{suffix}": d.like(x, rows),
        f"bias_hh{suffix}": d.like(x, rows),
    }


def _through(layer: str, weights: dict[str, Value], inputs: str) -> Call:
    arguments = f"{layer}, {weights}, {inputs}"
    return Call(f"custom.through({arguments})", f"ref.through(torch.{arguments})")


@draws("nn", "RNNCell GRUCell LSTMCell")
def _cell(d: Draw, name: str) -> Call:
    x, hidden = d.small(d.var(ranks=[2], fixed=True)), d.size(20)
    h, c = (d.small(d.like(x, x.shape[0], hidden)) for _ in range(2))
    state = f"({h}, {c})" if name == "nn.LSTMCell" else f"{h}"
    weights = _cell_weights(d, x, name, hidden)
    return _through(f"{name}({x.shape[1]}, {hidden})", weights, f"{x}, {state}")


@draws("nn", "RNN GRU LSTM")
def _recurrent(d: Draw, name: str) -> Call:
    (batch,), width, hidden = d.shape(1), d.size(20), d.size(20)
    x = d.small(d.shaped([d.between(1, 7), batch, width], WIDE_FLOAT))
    weights, is_two_way = _cell_weights(d, x, name, hidden, "_l0"), d.chance(0.3)
    if is_two_way:
        weights |= _cell_weights(d, x, name, hidden, "_l0_reverse")
    return _through(f"{name}({width}, {hidden}, bidirectional={is_two_way})", weights, f"{x}")


def _distribution(d: Draw, kind: str, x: Value) -> str:
    """With parameters of the shape of `x`."""
    if kind in ("Normal", "GammaDistribution"):
        first, second = (d.positive(d.small(d.like(x))) for _ in range(2))
        return f"distributions.{kind}({first}, {second})"
    if kind == "Uniform":
        return f"distributions.{kind}({d.small(d.like(x))} - 9, {d.small(d.like(x))} + 9)"
    return f"distributions.{kind}(logits={d.small(d.like(x))})"


@draws("distributions", "Normal Uniform GammaDistribution Geometric Categorical OneHotCategorical")
def _density(d: Draw, name: str) -> Call:
    x, kind = d.small(d.var(WIDE_FLOAT, (2, 3))), short(name)
    method = "entropy()"
    if d.chance(0.7):
        value = f"{d.new(x.shape, x.dtype, 0, 4, 'coarse')}.floor()"
        if "Categorical" in kind:
            value = f"{d.indices(x.shape[:-1], x.shape[-1])}"
            value = value if kind == "Categorical" else f"nn.one_hot({value}, {x.shape[-1]})"
        elif kind != "Geometric":
            value = f"{d.positive(x)}"
        method = f"log_prob({value})"
    distribution = _distribution(d, kind, x)
    ours = f"{distribution}.{method}"
    if (kind, method) == ("Geometric", "entropy()"):
        return Call(ours, distribution.replace(name, "ref.geometric_entropy"))
    return Call(ours, f"torch.{ours.replace('GammaDistribution', 'Gamma')}")


@draws("distributions", "kl_divergence")
def _divergence(d: Draw, name: str) -> Call:
    x, kind = d.var(WIDE_FLOAT, (2, 3)), d.pick("Normal", "GammaDistribution", "Categorical")
    ours = f"{name}({_distribution(d, kind, x)}, {_distribution(d, kind, x)})"
    theirs = ours.replace("distributions", "torch.distributions").replace("Distribution", "")
    return Call(ours, theirs)


@draws("sparse", "sparse_array spmm", 1.5)
def _sparse(d: Draw, name: str) -> Call:
    y, rows, count = d.var(ranks=[2], fixed=True), d.size(40), d.size(70)
    at, values = d.indices([2, count], min(rows, y.shape[0])), d.like(y, count)
    shape = [rows, y.shape[0]]
    ours = f"sparse.sparse_array({at}, {values}, {shape})"
    theirs = f"jt.zeros({shape}).index_put(tuple({at}), {values}, accumulate=True)"
    if name == "sparse.spmm":
        return Call(f"{name}({ours}, {y})", f"{theirs} @ {y}")
    return Call(f"{ours}.to_dense()", theirs)


@draws("loss3d", "chamfer_loss")
def _chamfer(d: Draw, name: str) -> Call:
    """Its gradient goes to one nearest point, which the two sides may pick differently."""
    x = d.var(WIDE_FLOAT, [3])
    y = d.like(x, x.shape[0], d.size(40), x.shape[2])
    theirs = f"({x}[:, :, None] - {y}[:, None]).norm(dim=3).amin(2)"
    return Call(f"{name}({x}, {y}, None)", theirs, is_smooth=False)


@draws("gradfunctional", "vjp jvp", 1.5)
def _jacobian_product(d: Draw, name: str) -> Call:
    x = d.small(d.var(WIDE_FLOAT))
    formula = d.pick("a.tanh() * a", "nn.softmax(a, -1)", "a.sin() * a.mean()", "a.cos().flip([0])")
    call = f"{short(name)}(lambda a: {formula}, {x}, {d.like(x)}, create_graph=True)"
    return Call(f"gradfunctional.{call}", f"torch.autograd.functional.{call}")


@draws("einops", "rearrange reduce repeat")
def _einops(d: Draw, name: str) -> Call:
    x = d.var(ranks=[3])
    pattern = {
        "rearrange": d.pick("'a b c -> (c a) b'", "'a b c -> c (b a)'"),
        "reduce": f"'a b c -> c a', {d.pick('sum', 'mean')!r}",
        "repeat": "'a b c -> (a r) c b', r=2",
    }
    return Call(f"{name}({x}, {pattern[short(name)]})")


@draws("init", "uniform_ gauss_ trunc_normal_ xavier_uniform_ kaiming_normal_", 0.3)
def _initial(d: Draw, name: str) -> Call:
    x = d.var(WIDE_FLOAT, (2, 3, 4))
    holds = "(r.abs() < 20) & (r.flip([0]).stop_fuse().flip([0]) == r)"
    return exact(f"(lambda r: {holds})({name}({x} + 99))", f"jt.ones({x.shape})")


@draws("nn", "ComplexNumber", 1.5)
def _complex(d: Draw, name: str) -> Call:
    x = d.small(d.var(WIDE_FLOAT, [3], fixed=True))
    d.need(max(x.shape) <= 40)
    parts = f"({x}, {d.small(d.like(x))})"
    shared = d.pick("z * z.conj() - z", "z / (z + 9)", "z @ z.permute(0, 2, 1)")
    ours, theirs = d.pick((shared, shared), ("z.fft2()", "jt.fft.fft2(z)"))
    return Call(
        f"(lambda z: nn.view_as_real({ours}))({name}{parts})",
        f"(lambda z: jt.view_as_real({theirs}))(jt.complex{parts})",
    )


@draws("jt", "autocast", 2)
def _mixed_precision(d: Draw, name: str) -> Call:
    x = d.small(d.var(["float32"], (2, 3)))
    weight = d.weight(x, [d.size(40), x.shape[-1]], 16 * x.shape[-1])
    dtype = d.pick("float16", "bfloat16")
    return Call(f"{name}(dtype={dtype!r})(nn.linear)({x}, {weight})", f"nn.linear({x}, {weight})")


@draws("jt", "no_grad")
@draws("Var", "stop_grad")
def _constant(d: Draw, name: str) -> Call:
    x = d.var(NUMBER)
    ours = f"{name}()(jt.sin)({x})" if name == "jt.no_grad" else f"{x}.sin().stop_grad()"
    return Call(f"{ours} * {x}", f"{x}.sin().detach() * {x}")


@draws("Var", "register_hook")
def _hooked(d: Draw, name: str) -> Call:
    x = d.var()
    return Call(f"custom.with_twice_the_gradient({x})", f"2 * {x} - {x}.detach() + 1")
