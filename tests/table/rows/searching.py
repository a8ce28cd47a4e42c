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


def unsuppressed(boxes, limit):
    def area(low, high):
        return (high - low + 1).clamp(0).prod()

    def overlap(a, b):
        shared = area(a[:2].maximum(b[:2]), a[2:4].minimum(b[2:4]))
        return shared / (area(a[:2], a[2:4]) + area(b[:2], b[2:4]) - shared)

    kept = []
    for n in boxes[:, 4].argsort(descending=True, stable=True).tolist():
        kept += [n] * all(overlap(boxes[n], boxes[other]) <= limit for other in kept)
    return torch.tensor(kept, dtype=torch.int64)


def boxes(count):
    return data(count, 5, low=0, high=9, shaping=lambda x: x + np.array([0, 0, 9, 9, 0]))


ROWS = [
    Row("nms", jt.nms, unsuppressed, [[boxes(n), 0.47] for n in (21, 1, 0)], NUMBERS, order=0),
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
            [data(67, 67, low=-128, high=128, shaping=np.round)],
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
        widens=True,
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
