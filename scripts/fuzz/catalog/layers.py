"""Norms, attention, losses, and functions with gradients of their own."""

import math

from scripts.fuzz.answers import NORM_EPS
from scripts.fuzz.catalog.entries import draws, short
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import FLOAT, WIDE_FLOAT, Draw
from scripts.fuzz.values import Size


def _reduction(d: Draw) -> str:
    return f"reduction={d.pick('mean', 'sum', 'none')!r}"


@draws("nn", "layer_norm", 3)
@draws("nn", "rms_norm")
def _row_norm(d: Draw, name: str) -> Call:
    x = d.var()
    row = x.shape[-d.between(1, x.rank) :]
    scales = [d.like(x, *row) if d.chance() else None for _ in range(1 + ("layer" in name))]
    call = f"{name}({x}, {row}, {', '.join(map(str, scales))}, eps={NORM_EPS})"
    if name == "nn.rms_norm":
        return Call(call)
    scale, shift = scales[0] or 1, scales[1] or 0
    return Call(call, f"ref.normalised(shaken, {x}, range(-{len(row)}, 0)) * {scale} + {shift}")


@draws("nn", "batch_norm", 3)
@draws("nn", "instance_norm group_norm")
def _channel_norm(d: Draw, name: str) -> Call:
    x = d.var(ranks=(2, 3, 4) if name == "nn.batch_norm" else (3, 4))
    channels = x.shape[1]
    d.need(not isinstance(channels, Size))
    scales = f"{d.like(x, channels)}, {d.like(x, channels)}"
    if name == "nn.group_norm":
        groups = d.pick(*(n for n in range(1, channels + 1) if channels % n == 0))
        theirs = f"ref.group_norm(shaken, {x}, {groups}, {scales})"
        return Call(f"{name}({x}, {groups}, {scales}, eps={NORM_EPS})", theirs)
    if name == "nn.instance_norm":
        d.need(math.prod(x.shape[2:]) > 1)
        theirs = f"ref.group_norm(shaken, {x}, {channels}, {scales})"
        return Call(f"{name}({x}, None, None, {scales}, eps={NORM_EPS})", theirs)
    if d.chance(0.7):
        d.need(math.prod(x.shape) > channels)
        theirs = f"ref.batch_norm(shaken, {x}, {scales})"
        return Call(f"{name}({x}, None, None, {scales}, True, eps={NORM_EPS})", theirs)
    mean, variance = d.like(x, channels), d.positive(d.like(x, channels))
    return Call(f"{name}({x}, {mean}.detach(), {variance}.detach(), {scales}, False)")


@draws("nn", "prelu", 0.5)
def _prelu(d: Draw, name: str) -> Call:
    x = d.var(ranks=(2, 3, 4))
    slopes = d.like(x, d.pick(1, x.shape[1]))
    # At zero, PyTorch's own takes one side for its gradient and the other for that one's.
    theirs = f"jt.where({x} > 0, {x}, {x} * {slopes}.reshape({[-1] + [1] * (x.rank - 2)}))"
    return Call(f"{name}({x}, {slopes})", theirs)


@draws("nn", "scaled_dot_product_attention", 3)
def _attention(d: Draw, name: str) -> Call:
    query = d.small(d.var(ranks=(3, 4)))
    *batch, length, width = query.shape
    keys = d.pick(length, length, d.size(70))
    key, value = d.weight(query, [*batch, keys, width], 4), d.like(query, *batch, keys, d.size(20))
    if d.chance(0.3):
        return Call(f"nn.softmax({query} @ {key}.transpose(-1, -2) * 0.25, -1) @ {value}")
    masks = [f"attn_mask={d.shaped([length, keys], [query.dtype])}"] * d.chance(0.3)
    arguments = f"{query}, {key}, {value}, {d.pick(f'is_causal={d.chance()}', *masks)}"
    return Call(f"{name}({arguments})", f"ref.attention({arguments})")


@draws("nn", "multi_head_attention_forward", 0.4)
def _heads(d: Draw, name: str) -> Call:
    x = d.small(d.var(ranks=[3], fixed=True))
    width = x.shape[2]
    heads = d.pick(*(n for n in (1, 2, 3, 4) if width % n == 0))
    into, out_of = (d.weight(x, [n * width, width], 16 * width) for n in (3, 1))
    inner = f"{into}, {d.like(x, 3 * width)}"
    outer = f"{out_of}, {d.like(x, width)}"
    return Call(
        f"{name}({x}, {x}, {x}, {width}, {heads}, {inner}, None, None, False, 0.0, {outer})",
        f"ref.attention_of_projected(shaken(nn.linear({x}, {inner})), {heads}, {outer})",
    )


@draws("nn", "cross_entropy", 3)
@draws("nn", "nll_loss")
def _labelled_loss(d: Draw, name: str) -> Call:
    x = d.var(ranks=(2, 2, 3, 4))
    labels = d.indices([x.shape[0], *x.shape[2:]], x.shape[1])
    options = [_reduction(d)] + ["ignore_index=0"] * d.chance(0.3)
    if d.chance(0.3):
        options.append(f"weight={d.positive(d.like(x, x.shape[1]))}.detach()")
    if name == "nn.cross_entropy" and d.chance(0.3):
        options.append("label_smoothing=0.125")
    return Call(f"{name}({x}, {labels}, {', '.join(options)})")


@draws("nn", "mse_loss l1_loss smooth_l1_loss binary_cross_entropy_with_logits")
def _pointwise_loss(d: Draw, name: str) -> Call:
    x = d.var()
    return Call(f"{name}({x}, {d.like(x)}, {_reduction(d)})")


@draws("nn", "binary_cross_entropy kl_div", 0.5)
def _loss_of_probabilities(d: Draw, name: str) -> Call:
    x = d.derived("jt.sigmoid", f"{d.small(d.var())}.sigmoid()")
    target = d.new(x.shape, x.dtype, 0.125, 0.875)
    arguments = f"({x}, {target}, reduction={d.pick('sum', 'none')!r})"
    return Call(name + arguments, name.replace("nn.binary", "ref.binary") + arguments)


@draws("nn", "ctc_loss", 0.15)
def _ctc(d: Draw, name: str) -> Call:
    steps, batch, classes = d.between(4, 7), d.size(5), d.between(2, 9)
    x = d.shaped([steps, batch, classes], WIDE_FLOAT)
    labels, lengths = d.new([batch, 2], "int32", 1, classes - 1), d.new([batch], "int32", 1, 2)
    frames = d.new([batch], "int32", 3, steps)
    return Call(f"{name}(nn.log_softmax({x}, 2), {labels}, {frames}, {lengths}, {_reduction(d)})")


@draws("nn", "dropout dropout2d droppath", 0.5)
def _dropout(d: Draw, name: str) -> Call:
    """What is dropped is filled in, so that the answer does not depend on the mask."""
    x = d.nonzero(d.var(ranks=[4] if short(name) == "dropout2d" else (1, 2, 3, 4)))
    filled = f"lambda y: jt.where(y == 0, {x} * 2, y)"
    return Call(f"({filled})({name}({x}, 0.5, True))", f"{x} * 2")


@draws("jt", "checkpoint")
def _checkpoint(d: Draw, name: str) -> Call:
    x = d.var()
    y = d.beside(x, FLOAT)
    formula = d.pick("(a * b).tanh() + a", "nn.softmax(a + b, -1)", "nn.relu(a - b).sum(0)")
    # Noise on a broadcast operand moves a whole row alike, which a softmax does not notice.
    theirs = formula.replace("a + b", "shaken(a + b)")
    return Call(f"{name}(lambda a, b: {formula}, {x}, {y})", f"(lambda a, b: {theirs})({x}, {y})")


@draws("jt", "Function", 0.5)
def _own_gradient(d: Draw, name: str) -> Call:
    x = d.small(d.var())
    return Call(f"custom.Cube.apply({x})", f"{x} ** 3")


@draws("jt", "numpy_code", 0.5)
def _on_the_host(d: Draw, name: str) -> Call:
    x = d.var(WIDE_FLOAT)
    return Call(f"custom.sine_on_the_host({x})", f"{x}.sin()", is_smooth=False)
