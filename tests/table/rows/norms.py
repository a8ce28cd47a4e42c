import numpy as np
import torch.nn.functional as F

from jtvm import nn
from tests.table.row import Row, data


def _batch_norm_over(x, weight, bias, dims):
    variance = x.var(dims, correction=0, keepdim=True)
    standard = (x - x.mean(dims, keepdim=True)) / (variance + 1e-5).sqrt()
    return standard * weight.reshape(variance.shape) + bias.reshape(variance.shape)


def _batch_norm(library):
    def call(x, weight, bias, mean, variance, training):
        running = mean.detach().clone(), variance.detach().clone()
        y = library.batch_norm(x, *running, weight, bias, training, 0.25)
        return y, *(statistic.detach() for statistic in running)

    return call


def _per_channel(*shape):
    return [data(*shape), data(shape[1]), data(shape[1]), data(shape[1]), data(shape[1], low=0.5)]


def _three_norms(library):
    def call(x, weight, bias):
        return (
            library.layer_norm(x, (3,), weight, bias),
            library.group_norm(x, 1, weight, bias),
            library.batch_norm(x, None, None, weight, bias, True),
        )

    return call


ROWS = [
    Row(
        "batch_norm",
        _batch_norm(nn),
        _batch_norm(F),
        [
            [*_per_channel(2, 3, 5, 7), True],
            [*_per_channel(2, 3, 5), False],
            [*_per_channel(7, 1), True],
            [*_per_channel(0, 3, 2), False],
        ],
    ),
    Row(
        "group_norm",
        nn.group_norm,
        F.group_norm,
        [[data(2, 6, 5, 3), 2, data(6), data(6)], [data(3, 7), np.int64(1)], [data(0, 4, 3), 2]],
    ),
    Row(
        "norms_with_float32_parameters",
        _three_norms(nn),
        _three_norms(F),
        [[data(5, 3, 3), data(3, dtype="float32"), data(3, dtype="float32")]],
        ("float16", "bfloat16"),
    ),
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
