import torch

import jtvm as jt
from tests.table.row import (
    EVERY_DTYPE,
    INTEGERS,
    NUMBERS,
    SINGLE_AND_DOUBLE,
    Row,
    data,
    mask,
    unary_inputs,
)

POSITIVE = {"low": 0.2, "high": 6}
WITHIN_ONE = {"low": -0.9, "high": 0.9}


def binary_inputs(**settings):
    pairs = [[(3, 5, 7), (5, 1)], [(1,), (1,)], [(0, 3), (3,)]]
    return [[data(*shape, **settings) for shape in pair] for pair in pairs]


def row(names, calls, *rest, **settings):
    """Functions that PyTorch has under the same names. Several share a row, and so a kernel."""

    def each_of(module):
        return lambda *arguments: [getattr(module, name)(*arguments) for name in names.split()]

    return Row(names.replace(" ", "+"), each_of(jt), each_of(torch), calls, *rest, **settings)


def straight_through(x, low, high):
    return x + (x.clamp(low, high) - x).detach()


def shifted(x, by):
    return x << by, x >> by


ROWS = [
    row("expm1 deg2rad rad2deg", unary_inputs()),
    row("log2 log10 log1p reciprocal", unary_inputs(**POSITIVE)),
    row("erfinv", unary_inputs(**WITHIN_ONE)),
    row("lgamma digamma", [*unary_inputs(**POSITIVE), [data(9, low=-3.8, high=-3.2)]]),
    row("atan2 arctan2 hypot", binary_inputs()),
    Row(
        "igamma",
        lambda x, alpha: jt.igamma(alpha, x),
        lambda x, alpha: torch.igamma(x.new_tensor(alpha), x),
        [
            [*call, alpha]
            for call, alpha in zip(unary_inputs(**POSITIVE), (2.5, 0.3, 1), strict=True)
        ],
    ),
    Row("safe_clip", jt.safe_clip, straight_through, [[*call, -1, 0.5] for call in unary_inputs()]),
    Row("safe_log", jt.safe_log, torch.log, unary_inputs(**POSITIVE)),
    row("isnan isinf isfinite isposinf isneginf logical_not", unary_inputs(), EVERY_DTYPE, order=0),
    row("abs neg floor ceil trunc sign square", unary_inputs(), NUMBERS),
    row("exp sigmoid tanh erf", unary_inputs(), widens=True),
    row("log sqrt rsqrt", unary_inputs(**POSITIVE)),
    row("sin cos tan asin acos atan", unary_inputs(**WITHIN_ONE)),
    row("sinh cosh asinh atanh", unary_inputs(**WITHIN_ONE)),
    row("acosh", unary_inputs(low=1.2, high=5)),
    row("add subtract multiply maximum minimum", binary_inputs(), NUMBERS),
    row("divide pow", binary_inputs(low=0.5, high=2), widens=True),
    row("less less_equal greater greater_equal not_equal", binary_inputs(), EVERY_DTYPE, order=0),
    row("logical_and logical_or logical_xor", binary_inputs(), ("bool", *INTEGERS)),
    row("bitwise_and bitwise_or bitwise_xor", binary_inputs(low=-99, high=99), INTEGERS),
    row("clamp", [*([*call, -1, 1] for call in unary_inputs()), [data(3, 5), data(5), data(3, 1)]]),
    Row(
        "mod+floor_divide",
        lambda a, b: (a % b, a // b),
        lambda a, b: (a % b, (a // b).long()),
        [[data(*a.shape, low=-9, high=9), b] for a, b in binary_inputs(low=1, high=5)],
        (*SINGLE_AND_DOUBLE, *INTEGERS),
    ),
    Row("shifts", shifted, shifted, binary_inputs(low=0, high=4), INTEGERS),
    row("masked_fill", [[*call, mask(*call[0].shape[-1:]), 1] for call in unary_inputs()], NUMBERS),
    row("where", [[mask(*call[0].shape), *call] for call in binary_inputs()], EVERY_DTYPE),
]
