import torch.nn.functional as F

from jtvm import nn
from tests.table.row import Row, data


def _batch_norm_over(x, weight, bias, dims):
    variance = x.var(dims, correction=0, keepdim=True)
    standard = (x - x.mean(dims, keepdim=True)) / (variance + 1e-5).sqrt()
    return standard * weight.reshape(variance.shape) + bias.reshape(variance.shape)


ROWS = [
    Row(
        "instance_norm",
        nn.instance_norm,
        F.instance_norm,
        [
            [data(2, 3, 5, 7), None, None, data(3), data(3)],
            [data(1, 1, 9)],
            [data(2, 2, 2, 3, 2), None, None, data(2)],
        ],
    ),
    Row(
        "rms_norm",
        nn.rms_norm,
        F.rms_norm,
        [
            [data(3, 5, 7), (7,), data(7), 1e-3],
            [data(3, 5, 7), (5, 7)],
            [data(9), (9,), data(9)],
            [data(0, 4), (4,), data(4)],
        ],
    ),
    Row(
        "layer_norm",
        nn.layer_norm,
        # PyTorch has no second derivative for a shift without a scale.
        lambda x, shape, w, b: F.layer_norm(x, shape, w) + (0 if b is None else b),
        [
            [data(2, 16384), (16384,), data(16384), data(16384)],
            [data(2, 3, 5), (2, 3, 5), None, data(2, 3, 5)],
            [data(2, 3, 5), (3, 5), data(3, 5), None],
        ],
    ),
    Row(
        "batch_norm_over_chosen_axes",
        lambda x, weight, bias, dims: nn.batch_norm(x, None, None, weight, bias, True, dims=dims),
        _batch_norm_over,
        [
            [data(4, 3, 5, 2), data(3, 2), data(3, 2), (-2, 0)],
            [data(2, 4, 5, 3), data(3), data(3), (0, 1, 2)],
            [data(4, 5), data(1), data(1), (0, 1)],
        ],
    ),
]
