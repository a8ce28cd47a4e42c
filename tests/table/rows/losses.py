import numpy as np
import torch

import jtvm as jt
from jtvm import nn
from tests.table.row import SINGLE_AND_DOUBLE, Row, data, indices

SHAPES_AND_REDUCTIONS = [((3, 7), "mean"), ((1,), "sum"), ((2, 3, 5), "none"), ((0, 3), "sum")]
CHANCES = {"low": 0.05, "high": 0.95}
WEIGHTS = np.array([0.5, 2, 1, 0.25, 3], "float32")
OFFSETS = np.array([[0], [1e3], [-1e4], [1e5], [1e6], [-1e9], [1e30]])
LABELLED = [
    [data(7, 5), indices(7, below=5), 2, "mean"],
    [data(2, 5, 3), indices(2, 3, below=5), -100, "none"],
    [data(0, 5), indices(0, below=5), 1, "sum"],
]


def pairs(first, second, *settings):
    return [
        [data(*shape, **first), data(*shape, **second), reduction, *settings]
        for shape, reduction in SHAPES_AND_REDUCTIONS
    ]


def weights_like(x, size=5):
    if isinstance(x, jt.Var):
        return jt.array(WEIGHTS[:size], x.dtype)
    return torch.tensor(WEIGHTS[:size], dtype=x.dtype)


def with_layer(name, calls, make, **options):
    """`make(library, x, *settings)` gives the loss layer of `nn` or of `torch.nn`."""
    return Row(
        name,
        lambda x, y, *settings: make(nn, x, *settings)(x, y),
        lambda x, y, *settings: make(torch.nn, x, *settings)(x, y),
        calls,
        **options,
    )


def binary_cross_entropy(x, y, reduction):
    losses = -(y * x.log() + (1 - y) * (1 - x).log())
    return losses if reduction == "none" else getattr(losses, reduction)()


def ctc(layer, logits, targets, frames, sizes, blank, reduction):
    return layer(blank, reduction, True)(logits.log_softmax(-1), targets, frames, sizes)


def ints(*values):
    return np.array(values, "int32")


ROWS = [
    with_layer("mse_loss", pairs({}, {}), lambda lib, x, r: lib.MSELoss(reduction=r)),
    with_layer(
        "cross_entropy",
        LABELLED,
        lambda lib, x, i, r: lib.CrossEntropyLoss(weights_like(x), ignore_index=i, reduction=r),
    ),
    Row(
        "cross_entropy_far_from_zero",
        nn.cross_entropy,
        torch.nn.functional.cross_entropy,
        [[data(7, 5, shaping=lambda x: x + OFFSETS), indices(7, below=5)]],
        SINGLE_AND_DOUBLE,
    ),
    with_layer("l1_loss", pairs({}, {}), lambda lib, x, r: lib.L1Loss(reduction=r)),
    with_layer(
        "smooth_l1_loss",
        [*pairs({}, {}, 0.7), [data(9), data(9), "mean", 0]],
        lambda lib, x, r, beta: lib.SmoothL1Loss(reduction=r, beta=beta),
    ),
    Row(
        "bce_loss",
        lambda x, y, r: nn.BCELoss(reduction=r)(x, y),
        binary_cross_entropy,
        pairs(CHANCES, CHANCES),
    ),
    with_layer(
        "binary_cross_entropy_with_logits",
        [
            [data(*s, low=-30, high=30), data(*s, **CHANCES), r]
            for s, r in [((3, 5), "mean"), ((0, 5), "none")]
        ],
        lambda lib, x, r: lib.BCEWithLogitsLoss(
            weights_like(x), pos_weight=weights_like(x) + 1, reduction=r
        ),
    ),
    with_layer(
        "kl_div",
        [[data(3, 7), data(3, 7), "batchmean", True], *pairs({}, CHANCES, False)[1:]],
        lambda lib, x, r, is_log: lib.KLDivLoss(reduction=r, log_target=is_log),
    ),
    with_layer(
        "nll_loss",
        LABELLED,
        lambda lib, x, i, r: lib.NLLLoss(weights_like(x), ignore_index=i, reduction=r),
    ),
    with_layer(
        "smoothed_cross_entropy",
        [*LABELLED, [data(3, 5), data(3, 5, **CHANCES), -100, "mean"]],
        lambda lib, x, i, r: lib.CrossEntropyLoss(
            weights_like(x), ignore_index=i, reduction=r, label_smoothing=0.25
        ),
    ),
    with_layer(
        "soft_cross_entropy",
        [[data(*s), data(*s, **CHANCES), r] for s, r in [((3, 7), "mean"), ((2, 3, 5), "none")]],
        lambda lib, x, r: lib.CrossEntropyLoss(reduction=r),
    ),
    Row(
        "ctc_loss",
        lambda *call: ctc(jt.CTCLoss, *call),
        lambda *call: ctc(torch.nn.CTCLoss, *call),
        [
            # A repeated label, an empty target, and one that is too long for its frames.
            [
                data(4, 4, 5),
                ints([1, 1], [2, -7], [9, 9], [3, 3]),
                ints(4, 3, 2, 2),
                ints(2, 1, 0, 2),
                0,
                "mean",
            ],
            [data(5, 2, 3), ints(0, 1, 0, 1), [5, 3], [3, 1], 2, "none"],
            [data(3, 4), ints(2, 1), ints(3), ints(2), 0, "sum"],
        ],
        SINGLE_AND_DOUBLE,
        order=1,
    ),
]
