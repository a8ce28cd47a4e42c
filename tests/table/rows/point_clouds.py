import torch

from jtvm import loss3d
from tests.table.row import SINGLE_AND_DOUBLE, Row, data


def chamfer(a, b, reduction, dims, bidirectional):
    a, b = (x if dims == "BNC" else x.transpose(1, 2) for x in (a, b))
    distances = (a[:, :, None] - b[:, None]).square().sum(3).sqrt()
    losses = [distances.amin(axis) for axis in (2, 1)[: 1 + bidirectional]]
    return sum(getattr(torch, reduction or "clone")(loss) for loss in losses)


ROWS = [
    Row(
        "chamfer_loss",
        loss3d.chamfer_loss,
        chamfer,
        [
            [data(2, 5, 3), data(2, 7, 3), "mean", "BNC", True],
            [data(2, 3, 5), data(2, 3, 1), None, "BCN", False],
            [data(1, 3, 6), data(1, 19, 6), "sum", "BNC", False],
            [data(0, 5, 3), data(0, 7, 3), "sum", "BNC", False],
        ],
        SINGLE_AND_DOUBLE,
    ),
]
