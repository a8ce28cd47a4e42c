"""The patterns that have a template or a pass of their own, which chance would seldom spell."""

from scripts.fuzz.catalog.entries import draws
from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import FLOAT, NUMBER, WIDE_FLOAT, Draw
from scripts.fuzz.values import Size


def _batch(d: Draw) -> int:
    (size,) = d.shape(1)
    return size if isinstance(size, Size) else d.pick(1, 2, 3, 4)


def _wide(d: Draw, most: int) -> int:
    """From one vector of 8 on."""
    return max(d.size(most), d.between(8, 11))


@draws("nn", "conv2d", 3)
def _three_by_three(d: Draw, name: str) -> Call:
    channels, filters = _wide(d, 50), _wide(d, 70)
    x = d.shaped([_batch(d), channels, d.between(3, 14), d.between(3, 14)], ["float32"])
    weight = d.weight(x, [filters, channels, 3, 3], 9 * channels)
    return Call(f"{name}({x}, {weight}, padding={d.pick(0, 1, 1, 2)})")


@draws("nn", "conv2d")
def _wide_filter(d: Draw, name: str) -> Call:
    channels, window = d.pick(1, 2, 3), [d.between(1, 9), d.between(2, 9)]
    x = d.shaped([_batch(d), channels, d.between(9, 20), _wide(d, 70) + 8], FLOAT)
    weight = d.weight(x, [channels, 1, *window], window[0] * window[1])
    return Call(f"{name}({x}, {weight}, padding={d.pick(0, 1, 4)}, groups={channels})")


@draws("nn", "scaled_dot_product_attention", 3)
def _attention(d: Draw, name: str) -> Call:
    shape = [*[_batch(d), d.pick(1, 2, 3, 7)][: d.pick(0, 1, 2, 2)], _wide(d, 70), d.size(9)]
    query = d.small(d.shaped(shape, FLOAT))
    key, value = d.weight(query, shape, 16), d.like(query)
    if d.chance():
        arguments = f"{query}, {key}, {value}, is_causal={d.chance()}"
        return Call(f"{name}({arguments})", f"ref.attention({arguments})")
    scores = d.derived("jt.matmul", f"{query} @ {key}.transpose(-1, -2)")
    weights = d.pick(f"nn.softmax({scores}, -1)", f"nn.softmax({scores}, -2)", f"{scores}.tanh()")
    return Call(f"{weights} @ {value}")


@draws("jt", "transpose", 1.5)
def _crossing(d: Draw, name: str) -> Call:
    *batch, rows, columns = *[_batch(d)] * d.chance(), _wide(d, 130), _wide(d, 130)
    x = d.shaped([*batch, rows, columns], NUMBER, wild=True)
    return Call(f"{name}({x}, -1, -2) + {d.shaped([*batch, columns, rows], NUMBER)}")


@draws("jt", "matmul")
def _recurrence(d: Draw, name: str) -> Call:
    width, turns = _wide(d, 50), d.between(6, 8)
    state = d.shaped([_batch(d), width], WIDE_FLOAT)
    weight, bias = d.weight(state, [width, width], 4 * width), d.like(state, width)
    inputs, unrolled = d.like(state, turns, *state.shape), str(state)
    for turn in range(turns):
        unrolled = f"({name}({unrolled}, {weight}) + {inputs}[{turn}] + {bias}).tanh()"
    return Call(unrolled)
