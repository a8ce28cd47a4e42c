"""What holds of every draw. The tests of each function check its distribution."""

import torch

import jtvm as jt
from jtvm import nn
from tests.table.row import FLOATS, INTEGERS, Row, data, mask, unary_inputs


def _dropped(x):
    """The same seed drops the same elements, so the two parts make up the whole."""
    is_dropped = nn.dropout(jt.ones_like(x), 0.75, True, seed=3) == 0
    return nn.dropout(x.sin(), 0.75, True, seed=3) + x.sin() * is_dropped * 4


ROWS = [
    Row("dropout", _dropped, lambda x: x.sin() * 4, unary_inputs()),
    Row(
        "bernoulli",
        lambda like, is_sure: jt.bernoulli(is_sure.type_as(like)),
        lambda like, is_sure: is_sure.type_as(like),
        [[data(1), mask(*call[0].shape)] for call in unary_inputs()],
        order=0,
    ),
    Row(
        "multinomial",
        lambda x, count: jt.multinomial(x * (x >= x.topk(count)[0][..., -1:]), count).sort()[0],
        lambda x, count: x.topk(count).indices.sort().values,
        [
            [data(*shape, shaping=lambda x: x.argsort(-1) + 1), count]
            for shape, count in [((3, 7), 3), ((5, 7), 1), ((1,), 1), ((0, 3), 2)]
        ],
        FLOATS,
        order=0,
    ),
    Row(
        "randperm",
        lambda like, n: jt.randperm(n, like.dtype).sort().values,
        lambda like, n: torch.arange(n),
        [[data(1), n] for n in (67, 1, 0)],
        INTEGERS,
    ),
]
