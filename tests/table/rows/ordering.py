import torch

import jtvm as jt
from tests.table.row import NUMBERS, Row, data

ROWS = [
    Row(
        "cumsum",
        jt.cumsum,
        torch.cumsum,
        [[data(3, 5, 7), 1], [data(1), 0], [data(0, 3), -1], [data(67), -1]],
        NUMBERS,
    ),
]
