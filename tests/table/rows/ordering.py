import numpy as np
import torch

import jtvm as jt
from tests.table.row import EVERY_DTYPE, NUMBERS, Row, data


def distinct(*shape):
    """Without ties, among which PyTorch promises no order."""
    return data(*shape, shaping=lambda x: x.argsort(None).reshape(x.shape))


def with_zeros(x):
    """The first rows get one, two and three zeros."""
    x[0, 0] = x[1, [1, 3]] = x[2, [0, 2, 6]] = 0
    return x


def leading(x, k, dim, largest):
    return [part.narrow(dim, 0, k) for part in x.sort(dim=dim, descending=largest, stable=True)]


WITH_NAN = np.array([[3, np.nan, 1, -np.inf], [2, np.inf, -1, 0]], "float32")

ROWS = [
    Row(
        "cumsum",
        jt.cumsum,
        torch.cumsum,
        [[data(3, 5, 7), 1], [data(1), 0], [data(0, 3), -1], [data(67), -1]],
        NUMBERS,
    ),
    Row(
        "cumprod",
        jt.cumprod,
        torch.cumprod,
        [[data(5, 7, shaping=with_zeros), 1], [data(3, 5, 2), 0], [data(1), 0], [data(0, 3), -1]],
        NUMBERS,
    ),
    Row(
        "sort",
        jt.sort,
        lambda x, dim, descending: x.sort(dim=dim, descending=descending, stable=True),
        [[data(5, 7), -1, True], [data(3, 5, 2), 1, False], [data(0, 3), 0, False]],
        EVERY_DTYPE,
    ),
    Row(
        "argsort",
        lambda x, dim: jt.argsort(x, dim, stable=True),
        lambda x, dim: x.sort(dim=dim, stable=True)[::-1],
        [[data(5, 7), -1], [data(1), 0], [data(0, 3), 1]],
        EVERY_DTYPE,
    ),
    Row(
        "topk_of_long_rows",
        jt.topk,
        leading,
        [[data(3, 1001), 5, 1, True], [data(300, 2), 3, 0, False], [data(0, 300), 2, 1, True]],
        EVERY_DTYPE,
    ),
    Row(
        "topk",
        jt.topk,
        torch.topk,
        [
            [distinct(5, 7), 3],
            [distinct(5, 7), 1, 0],
            [distinct(3, 5, 2), 2, 1, False],
            [distinct(5, 7), 0],
            [data(0, 3), 1],
        ],
        NUMBERS,
    ),
    Row(
        "kthvalue",
        jt.kthvalue,
        torch.kthvalue,
        [[distinct(5, 7), 3], [distinct(3, 5, 2), 5, 1, True], [data(1), 1], [data(0, 3), 2]],
        NUMBERS,
    ),
    Row(
        "median",
        jt.median,
        lambda x, *axis: x.median(*axis).values if axis else x.median(),
        [[distinct(5, 7), 1], [distinct(3, 4, 2), 1, True], [distinct(2, 3)], [data(0, 3), 1]],
        NUMBERS,
    ),
    Row(
        "median_with_nan",
        lambda x: x.median(1),
        lambda x: x.median(1).values,
        [[WITH_NAN]],
        ["float32"],
        order=0,
    ),
]
