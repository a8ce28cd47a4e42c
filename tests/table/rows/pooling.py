import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.table.row import FLOATS, Row, data

_SLIDING = {
    1: [[data(2, 3, 11), 3, 2, 1], [data(1, 1, 1), 1, 1, 0], [data(0, 2, 6), 2, 2, 0]],
    2: [
        [data(2, 3, 7, 8), (3, 2), 2, (1, 0)],
        [data(0, 2, 4, 4), 2, 2, 0],
        [data(2, 5, 3), 2, 2, 1],
    ],
    3: [[data(1, 2, 4, 5, 6), (2, 3, 3), 2, (0, 1, 1)], [data(0, 2, 3, 3, 3), 3, 1, 0]],
}
_ADAPTIVE = {
    1: [[data(2, 3, 11), 4], [data(1, 2, 3), 7], [data(0, 2, 6), 2], [data(2, 5), 3]],
    2: [[data(2, 3, 7, 8), (3, None)], [data(2, 3, 5, 4), 1], [data(0, 2, 4, 4), 2]],
    3: [[data(1, 2, 4, 5, 6), (2, 3, 4)], [data(2, 2, 3, 3, 3), 1], [data(0, 2, 3, 3, 3), 2]],
}


def _row(name, calls, *endings):
    """The calls take the endings in turn."""
    calls = [[*call, *endings[n % len(endings)]] for n, call in enumerate(calls)]
    return Row(name, getattr(nn, name), getattr(F, name), calls)


def _max_pool(rank):
    ours, theirs = getattr(nn, f"max_pool{rank}d"), getattr(F, f"max_pool{rank}d")
    return Row(
        f"max_pool{rank}d",
        lambda *call: ours(*call, return_indices=True, ceil_mode=True),
        lambda *call: theirs(*call, return_indices=True, ceil_mode=True),
        _SLIDING[rank],
        (*FLOATS, "int32") if rank > 1 else FLOATS,
    )


def _unpool(rank, calls):
    def in_library(library):
        def pooled_and_back(x, size, keeps_shape):
            values, where = getattr(library, f"max_pool{rank}d")(x, size, return_indices=True)
            output_size = list(x.shape) if keeps_shape else None
            return getattr(library, f"max_unpool{rank}d")(values, where, size, None, 0, output_size)

        return pooled_and_back

    return Row(f"max_unpool{rank}d", in_library(nn), in_library(F), calls)


def _same_with_channels_last(x, counts_padding):
    """Windows of 3x4 and stride 2 over 6x7 pixels take a padding of (0, 1) and (1, 2)."""
    x, margins = x.permute(0, 3, 1, 2), (1, 2, 0, 1)
    best = F.max_pool2d(F.pad(x, margins, value=-torch.inf), (3, 4), 2)
    mean = F.avg_pool2d(F.pad(x, margins), (3, 4), 2)
    if not counts_padding:
        mean = mean / F.avg_pool2d(F.pad(torch.ones_like(x), margins), (3, 4), 2)
    return [y.permute(0, 2, 3, 1) for y in (best, mean, F.adaptive_avg_pool2d(x, 1))]


ROWS = [
    *map(_max_pool, _SLIDING),
    _row("avg_pool1d", _SLIDING[1], (True, False), (False, True)),
    _row("avg_pool2d", _SLIDING[2], (True, True, 5), (False, False)),
    _row("avg_pool3d", _SLIDING[3], (True, True), (False, False)),
    *(_row(f"adaptive_avg_pool{rank}d", calls, ()) for rank, calls in _ADAPTIVE.items()),
    *(_row(f"adaptive_max_pool{rank}d", calls, (True,), ()) for rank, calls in _ADAPTIVE.items()),
    _unpool(1, [[data(2, 3, 7), 2, False], [data(0, 3, 7), 2, False]]),
    _unpool(
        2,
        [[data(2, 3, 5, 7), 2, True], [data(1, 1, 4, 6), (2, 3), False], [data(3, 4, 6), 2, False]],
    ),
    _unpool(3, [[data(1, 2, 4, 5, 2), 2, True]]),
    Row(
        "pool3d",
        lambda x: jt.pool.pool3d(x, 2, "minimum", "VALID"),
        lambda x: -F.max_pool3d(-x, 2),
        [[data(1, 2, 4, 5, 3)]],
    ),
    Row(
        "same_pooling_with_channels_last",
        lambda x, counts_padding: [
            nn.max_pool2d(x, (3, 4), 2, "SAME", channels_last=True),
            nn.avg_pool2d(x, (3, 4), 2, "same", False, counts_padding, channels_last=True),
            nn.adaptive_avg_pool2d(x, 1, channels_last=True),
        ],
        _same_with_channels_last,
        [[data(2, 6, 7, 3), False], [data(1, 6, 7, 1), True]],
    ),
]
