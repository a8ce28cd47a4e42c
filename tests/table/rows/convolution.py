import numpy as np
import torch
import torch.nn.functional as F

from jtvm import nn
from tests.table.row import FLOATS, Row, data


def _row(name, *calls):
    return Row(name, getattr(nn, name), getattr(F, name), calls, (*FLOATS, "int32"))


def _cropped_and_grown(x, w):
    whole = F.conv_transpose2d(x, w, None, 3, 1, (0, 2))
    return whole[:, :, :-2]


ROWS = [
    _row(
        "conv1d",
        [data(2, 4, 11), data(6, 2, 3), data(6), 2, 2, 2, 2],
        [data(2, 3, 7), data(5, 3, 5), None, 1, "same"],
        [data(1, 3, 9), data(3, 1, 4), None, 1, "valid", 1, 3],
        [data(0, 2, 5), data(3, 2, 5), data(3)],
    ),
    _row(
        "conv2d",
        [data(2, 4, 6, 7), data(6, 2, 3, 2), data(6), (2, 1), (1, 2), (1, 2), 2],
        [data(3, 5, 4), data(2, 3, 3, 1), None, 1, "same"],
        [data(1, 1, 1, 1), data(1, 1, 1, 1), data(1), 1, 0, 1, np.int64(1)],
        [data(0, 2, 3, 3), data(3, 2, 3, 3), data(3)],
    ),
    _row(
        "conv_transpose2d",
        [data(2, 4, 3, 4), data(4, 3, 3, 2), data(6), (2, 1), (1, 0), (1, 0), 2, (1, 2)],
        [data(3, 1, 2), data(3, 2, 2, 2)],
        [data(0, 2, 2, 2), data(2, 2, 3, 3)],
    ),
    _row(
        "conv3d",
        [data(2, 3, 4, 5, 6), data(4, 3, 2, 3, 3), data(4), (1, 2, 1), (0, 1, 1)],
        [data(1, 4, 5, 4, 3), data(6, 2, 2, 2, 1), None, 1, 1, (2, 1, 1), 2],
        [data(0, 2, 3, 3, 3), data(2, 2, 3, 3, 3)],
    ),
    _row(
        "conv_transpose1d",
        [data(2, 4, 5), data(4, 3, 3), data(6), 3, 1, 2, 2, 2],
        [data(0, 2, 1), data(2, 2, 4)],
    ),
    _row(
        "conv_transpose3d",
        [data(1, 3, 2, 3, 4), data(3, 2, 2, 3, 2), data(2), (2, 1, 2), (0, 1, 0), (1, 0, 0)],
        [data(2, 4, 2, 2, 3), data(4, 1, 1, 2, 2), None, 1, 0, 0, 2, (1, 2, 1)],
    ),
    Row(
        "conv2d_covering_all",
        lambda x, w: nn.conv2d(x, w, False, 3, 1, cover_all=True),
        lambda x, w: F.conv2d(F.pad(x, (0, 2, 0, 2)), w, None, 3, 1),
        [[data(2, 3, 7, 8), data(4, 3, 3, 2)]],
    ),
    Row(
        "conv2d_same_with_a_stride",
        lambda x, w: nn.conv2d(x, w, None, 2, "SAME"),
        lambda x, w: F.conv2d(F.pad(x, (1, 2, 0, 1)), w, None, 2),
        [[data(2, 3, 6, 7), data(4, 3, 3, 4)]],
    ),
    Row(
        "conv_transpose2d_to_a_size",
        lambda x, w: nn.conv_transpose2d(x, w, False, 3, 1, output_size=(5, 12)),
        _cropped_and_grown,
        [[data(2, 3, 3, 4), data(3, 2, 3, 3)]],
    ),
    Row(
        "DepthwiseConv",
        nn.DepthwiseConv(2, 1),
        lambda x, w: torch.conv2d(x, w, None, 2, 1, 1, x.shape[1]),
        [[data(2, 3, 6, 7), data(3, 1, 3, 3)]],
    ),
]
