import numpy as np
import pytest
from PIL import Image

import jtvm as jt
from jtvm.errors import ArgumentError, ShapeError
from tests.ops.checks import assert_close, assert_same

IMAGES = np.arange(1, 7, dtype="float32").reshape(3, 1, 1, 2)


def test_images_fill_the_rows_and_get_gradients():
    x = jt.array(IMAGES)
    grid = jt.make_grid(x, nrow=2, padding=1, pad_value=9)
    gap = [9] * 7
    assert_same(grid, [[gap, [9, 1, 2, 9, 3, 4, 9], gap, [9, 5, 6, 9, 9, 9, 9], gap]])
    assert_same(jt.grad(grid * grid, x), 2 * IMAGES)


@pytest.mark.parametrize(
    ("images", "settings", "expected"),
    [
        (IMAGES, {}, np.arange(6) / 5),
        (list(IMAGES), {"range": (0, 8)}, np.arange(1, 7) / 8),
        (IMAGES, {"scale_each": True}, [0, 1] * 3),
        (0 * IMAGES, {}, [0] * 6),
    ],
)
def test_normalizing(images, settings, expected):
    assert_close(jt.make_grid(images, padding=0, normalize=True, **settings), [[expected]])


@pytest.mark.parametrize("shape", [(2, 3), (1, 2, 3), (3, 2, 3), (1, 4, 2, 3)])
def test_a_saved_image_has_the_clipped_levels(tmp_path, shape):
    levels = np.random.default_rng(0).integers(-50, 300, shape)
    jt.save_image(levels / 255, tmp_path / "image.png")
    with Image.open(tmp_path / "image.png") as image:
        saved = np.atleast_3d(image).transpose(2, 0, 1)
    np.testing.assert_array_equal(saved.reshape(shape), levels.clip(0, 255))


def test_bad_arguments_write_nothing(tmp_path):
    with pytest.raises(ShapeError, match="channels"):
        jt.save_image(jt.ones(2, 3, 3), tmp_path / "image.png")
    with pytest.raises(ArgumentError, match="rows of 0"):
        jt.save_image(IMAGES, tmp_path / "image.png", nrow=0)
    assert not list(tmp_path.iterdir())
