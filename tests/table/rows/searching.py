import numpy as np
import torch

import jtvm as jt
from tests.table.row import EVERY_DTYPE, FLOATS, NUMBERS, SINGLE_AND_DOUBLE, Row, data


def whole(*shape, high=9):
    """With many equal values."""
    return data(*shape, low=0, high=high, shaping=np.round)


def ascending(*shape):
    return data(*shape, low=0, high=9, shaping=lambda x: np.sort(np.round(x)))


def nearest(unknown, known, k):
    return (unknown[:, :, None] - known[:, None]).square().sum(3).topk(k, largest=False)


def everything_unique(x, dim=None):
    return x.unique(return_inverse=True, return_counts=True, dim=dim)


ROWS = [
    Row(
        "searchsorted",
        jt.searchsorted,
        lambda rows, values, right: torch.searchsorted(rows, values, right=right),
        [
            [ascending(3, 37), whole(3, 11, high=11), False],
            [ascending(64), whole(3, 5, high=11), True],
            [ascending(2, 5), whole(2, 7), True],
            [ascending(0), whole(3), False],
            [ascending(37), whole(0, 3), False],
        ],
        NUMBERS,
        order=0,
    ),
    Row(
        "isin",
        lambda x, known, invert: jt.isin(x, known, invert=invert),
        lambda x, known, invert: torch.isin(x, known, invert=invert),
        [
            [whole(5, 7, high=50), whole(3, 7, high=40), False],
            [whole(5, 7), whole(3), True],
            [whole(3), whole(0), False],
            [whole(0, 3), whole(21), False],
        ],
        NUMBERS,
        order=0,
    ),
    Row(
        "unique",
        everything_unique,
        everything_unique,
        [
            [whole(5, 7)],
            [whole(3, 19, high=1), 1],
            [whole(9, 2, 1, high=1), 0],
            [whole(1)],
            [whole(0)],
        ],
        EVERY_DTYPE,
        order=0,
    ),
    Row(
        "histc",
        jt.histc,
        lambda x, *settings: x.histc(*settings),
        [[data(5, 7), 4], [whole(67), 4, 2, 6], [data(1), 5], [data(0, 3), 3]],
        FLOATS,
        order=0,
    ),
    Row(
        "knn",
        jt.knn,
        nearest,
        [
            [data(2, 5, 3), data(2, 7, 3), 3],
            [data(1, 1, 9), data(1, 5, 9), 5],
            [data(2, 0, 3), data(2, 4, 3), 1],
        ],
        SINGLE_AND_DOUBLE,
    ),
]
