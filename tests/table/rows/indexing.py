import numpy as np
import torch

import jtvm as jt
from tests.table.row import EVERY_DTYPE, NUMBERS, Row, data, indices

REPEATED = np.array([4, 0, 4, 2], "int32")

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
]
