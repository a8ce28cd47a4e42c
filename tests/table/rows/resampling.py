import torch
import torch.nn.functional as F

from jtvm import nn
from tests.table.row import EVERY_DTYPE, SINGLE_AND_DOUBLE, Row, data

_IMAGES = data(2, 3, 5, 7)
_NO_IMAGES = data(0, 2, 3, 2)


def _row(name, *calls, kind=None, **settings):
    label = f"{name}_{kind}" if kind else name
    return Row(label, getattr(nn, name), getattr(F, name), calls, **settings)


def _grid(*shape):
    return data(*shape, low=-2.5, high=2.5)


def _points(*points):
    return data(1, shaping=lambda _: [[points]])


def _bilinear_by_hand(images, grid):
    """PyTorch's `grid_sample` has no second derivative. Each pixel counts by its nearness."""
    nearness = [
        (1 - (((grid[..., n, None] + 1) * size - 1) / 2 - torch.arange(size)).abs()).relu()
        for n, size in ((1, images.shape[2]), (0, images.shape[3]))
    ]
    return torch.einsum("nchw,nijh,nijw->ncij", images, *nearness)


ROWS = [
    Row(
        "grid_sample_twice",
        nn.grid_sample,
        _bilinear_by_hand,
        [[_IMAGES, _grid(2, 4, 3, 2)]],
        SINGLE_AND_DOUBLE,
    ),
    _row(
        "pad",
        [data(3, 5, 7), (2, -1, 0, 3), "constant", 1],
        [data(1), (0, 0)],
        [data(0, 3), (1, 1, 1, 0)],
        dtypes=EVERY_DTYPE,
    ),
    *(
        _row(
            "pad",
            [_IMAGES, (3, 1, 0, 4), mode],
            [data(2, 2, 6), (-2, 3), mode],
            [data(1, 2, 3, 2, 4), (3, 0, 1, 1, 0, 2), mode],
            [data(1, 2, 3, 2, 4), (1, -1, 1, 0, 2, 2), mode],
            [_NO_IMAGES, (1, 1, 1, 1), mode],
            kind=mode,
        )
        for mode in ("reflect", "replicate", "circular")
    ),
    _row(
        "interpolate",
        [_IMAGES, (8, 4), None, "nearest"],
        [_IMAGES, None, 2, "nearest"],
        [data(1, 2, 7), None, 1.7, "nearest-exact"],
        [data(1, 1, 2, 3, 4), (3, 3, 3), None, "nearest"],
        [_NO_IMAGES, (6, 4), None, "nearest"],
        kind="nearest",
    ),
    _row(
        "interpolate",
        [_IMAGES, (8, 4), None, "bilinear"],
        [_IMAGES, None, (1.7, 0.5), "bilinear"],
        [_IMAGES, (1, 12), None, "bilinear", True],
        [_IMAGES, (5, 7), None, "bilinear"],
        [data(2, 2, 1), None, 3, "linear"],
        [data(1, 2, 2, 3, 4), None, 2, "trilinear"],
        [_NO_IMAGES, (6, 4), None, "bilinear"],
        kind="linear",
    ),
    _row(
        "interpolate",
        [_IMAGES, (8, 4), None, "bicubic"],
        [_IMAGES, None, 2, "bicubic", True],
        [_IMAGES, None, 1.3, "bicubic"],
        kind="cubic",
    ),
    _row("interpolate", [_IMAGES, (2, 9), None, "area"], kind="area"),
    _row(
        "grid_sample",
        [_IMAGES, _grid(2, 4, 3, 2), "bilinear", "zeros", False],
        [_IMAGES, _grid(2, 4, 3, 2), "bilinear", "border", True],
        [data(1, 2, 1, 4), _grid(1, 4, 3, 2), "bilinear", "reflection", True],
        [_NO_IMAGES, _grid(0, 4, 3, 2), "bilinear", "zeros", False],
        # Points that are on a pixel, and on an edge.
        [data(1, 1, 5, 5), _points([0, 0.5], [-1, 1]), "bilinear", "border", True],
        order=1,
    ),
    _row(
        "grid_sample",
        [data(2, 2, 3, 4, 5), _grid(2, 2, 3, 2, 3), "bilinear", "reflection", False],
        kind="3d",
        order=1,
    ),
    _row(
        "grid_sample",
        [_IMAGES, _grid(2, 4, 3, 2), "nearest", "reflection", False],
        [
            data(1, 1, 5, 5),
            _points([-0.75, 0.25], [-0.25, 0.75]),
            "nearest",
            "zeros",
            True,
        ],
        kind="nearest",
        order=1,
    ),
    _row(
        "grid_sample",
        [_IMAGES, _grid(2, 4, 3, 2), "bicubic", "reflection", False],
        [_IMAGES, _grid(2, 4, 3, 2), "bicubic", "zeros", True],
        [_IMAGES, _grid(2, 4, 3, 2), "bicubic", "border", False],
        kind="cubic",
        order=1,
    ),
    _row(
        "affine_grid",
        [data(2, 2, 3), (2, 1, 4, 5), False],
        [data(1, 3, 4), (1, 2, 3, 2, 4), True],
        [data(1, 2, 3), (1, 2, 1, 3), False],
    ),
    Row(
        "Resize",
        lambda x, size: nn.Resize(size, "bilinear")(x),
        lambda x, size: F.interpolate(x, size, mode="bilinear"),
        [[_IMAGES, (3, 9)], [_NO_IMAGES, (6, 4)]],
    ),
    _row("unfold", [_IMAGES, (2, 3), (2, 1), 1, 2], [_NO_IMAGES, 2], [data(2, 3, 4), 2]),
    _row(
        "fold",
        [data(2, 12, 12), (5, 7), (2, 3), (2, 1), 1, 2],
        [data(0, 4, 1), (2, 2), 2],
        [data(8, 4), 3, 2],
    ),
    _row("pixel_shuffle", [data(2, 8, 3, 5), 2], [data(9, 1, 2), 3]),
    _row("pixel_unshuffle", [data(2, 3, 4, 6), 2], [data(2, 1, 1, 3, 3), 3]),
]
