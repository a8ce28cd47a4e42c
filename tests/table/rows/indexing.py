import numpy as np
import torch

import jtvm as jt
from tests.table.row import EVERY_DTYPE, FLOATS, INTEGERS, NUMBERS, Row, data, indices, mask

REPEATED = np.array([4, 0, 4, 2], "int32")


def scatter_reduce_row(reduce):
    def call(x, dim, index, source, include_self):
        return x.scatter_reduce(dim, index, source, reduce, include_self=include_self)

    calls = [
        [data(3, 5), 1, indices(3, 4, below=5), data(3, 4), False],
        [data(3, 5), 0, indices(7, 5, below=3), data(7, 5), True],
        [data(3), 0, indices(0, below=3), data(0), False],
    ]
    # PyTorch has no second derivative of the product.
    return Row(
        f"scatter_reduce_{reduce}", call, call, calls, (*FLOATS, "int32"), 2 - (reduce == "prod")
    )


def subscripted(x, rows, columns):
    written = x.clone()
    written[1::2] = x[:2]
    return x[rows, None, 1::2], x[:, columns], written


ROWS = [
    Row(
        "index_select",
        jt.index_select,
        torch.index_select,
        [
            [data(3, 5, 7), 1, REPEATED],
            [data(5), -1, indices(9, below=5)],
            [data(3, 5), 0, indices(0, below=3)],
            [data(0, 5), 1, REPEATED],
        ],
        EVERY_DTYPE,
    ),
    Row(
        "index_add",
        lambda x, dim, index, source, alpha: x.index_add(dim, index, source, alpha=alpha),
        lambda x, dim, index, source, alpha: x.index_add(dim, index, source, alpha=alpha),
        [
            [data(3, 5, 7), 1, REPEATED, data(3, 4, 7), 2],
            [data(5), -1, indices(9, below=5), data(9), 1],
            [data(3, 5), 0, indices(0, below=3), data(0, 5), 1],
        ],
        NUMBERS,
    ),
    Row(
        "index_fill",
        jt.index_fill,
        lambda x, dim, index, value: x.index_fill(dim, index, torch.as_tensor(value).squeeze()),
        [
            [data(3, 5, 7), 1, REPEATED, data(1)],
            [data(5), -1, REPEATED, 1],
            [data(3, 5), 0, indices(0, below=3), 1],
        ],
        EVERY_DTYPE,
    ),
    Row(
        "gather",
        jt.gather,
        torch.gather,
        [[data(3, 5), 1, indices(2, 7, below=5)], [data(3), 0, indices(0, below=3)]],
        EVERY_DTYPE,
    ),
    Row(
        "scatter_add",
        jt.scatter_add,
        torch.scatter_add,
        [
            [data(3, 5), 1, indices(3, 4, below=5), data(3, 4)],
            [data(1), 0, indices(9, below=1), data(9)],
        ],
        NUMBERS,
    ),
    Row(
        "scatter",
        jt.scatter,
        torch.scatter,
        [
            [data(3, 5), 1, np.array([[4, 0], [1, 2], [3, 0]], "int32"), data(3, 2)],
            [data(5), 0, REPEATED, 1],
            [data(0, 3), 1, indices(0, 2, below=3), data(0, 2)],
        ],
        EVERY_DTYPE,
    ),
    Row(
        "subscripts",
        subscripted,
        subscripted,
        [[data(5, 7), REPEATED, mask(7)], [data(5, 0), REPEATED[:0], mask(0)]],
        EVERY_DTYPE,
    ),
    *map(scatter_reduce_row, ["sum", "prod", "mean", "amax", "amin"]),
    Row(
        "masked_select",
        jt.masked_select,
        torch.masked_select,
        [[data(3, 5), mask(5)], [data(5), mask(3, 1)], [data(0, 3), mask(0, 3)]],
        EVERY_DTYPE,
    ),
    Row(
        "masked_scatter",
        jt.masked_scatter,
        torch.masked_scatter,
        [
            [data(3, 5), mask(5), data(4, 4)],
            [data(3), np.zeros(3, bool), data(0)],
            [data(0, 3), mask(0, 3), data(2)],
        ],
        EVERY_DTYPE,
    ),
    Row("nonzero", jt.nonzero, torch.nonzero, [[mask(3, 5)], [data(7)], [data(0, 3)]], NUMBERS, 0),
    Row(
        "indices_per_axis",
        lambda x: (*jt.where(x), *x.nonzero(as_tuple=True)),
        lambda x: (*torch.where(x), *x.nonzero(as_tuple=True)),
        [[mask(3, 5)], [data(7)], [data(0, 3)]],
        NUMBERS,
        0,
    ),
    Row(
        "one_hot",
        jt.nn.one_hot,
        torch.nn.functional.one_hot,
        [[data(3, 5, low=0, high=7), 300], [data(5, low=0, high=4)], [data(0), 3]],
        INTEGERS,
    ),
]
