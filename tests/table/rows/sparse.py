import numpy as np
import torch

from jtvm.sparse import sparse_array, spmm
from tests.table.row import NUMBERS, Row, data, indices

WITH_A_REPEAT = np.array([[0, 2, 2, 1, 2], [4, 0, 3, 3, 0]], "int32")


def dense(coordinates, values, shape):
    return values.new_zeros(shape).index_put(tuple(coordinates), values, accumulate=True)


ROWS = [
    Row(
        "sparse_to_dense",
        lambda *parts: sparse_array(*parts).t().to_dense(),
        lambda *parts: dense(*parts).transpose(-1, -2),
        [
            [WITH_A_REPEAT, data(5), (3, 5)],
            [indices(3, 9, below=2), data(9), (2, 3, 4)],
            [indices(2, 0, below=1), data(0), (3, 5)],
        ],
        NUMBERS,
    ),
    Row(
        "spmm",
        lambda coordinates, values, shape, y: spmm(sparse_array(coordinates, values, shape), y),
        lambda coordinates, values, shape, y: torch.mm(dense(coordinates, values, shape), y),
        [
            [WITH_A_REPEAT, data(5), (4, 5), data(5, 7)],
            [indices(2, 1, below=1), data(1), (1, 1), data(1, 1)],
            [indices(2, 0, below=1), data(0), (3, 5), data(5, 2)],
        ],
        NUMBERS,
    ),
]
