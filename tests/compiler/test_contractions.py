"""Contractions are found by their structure, however the user spells them."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.nn import functional

import jtvm as jt
from tests.kernels import bytes_allocated_by, run, stored, watch, whole_numbers


def check(ours, theirs, *arrays, contractions=1):
    """The result and each gradient equal PyTorch's, and no tensor of all the loops is stored.

    `ours` returns the result and then its intermediates, which stay held as a script's would.
    """
    references = [torch.tensor(data, dtype=torch.float64, requires_grad=True) for data in arrays]
    expected = theirs(*references)
    weights = whole_numbers(*expected.shape, seed=1)
    gradients = torch.autograd.grad(expected, references, torch.tensor(weights).double())

    inputs = [stored(data) for data in arrays]
    y, *intermediates = ours(*inputs)
    results = [y, *jt.grad((y * stored(weights)).sum(), inputs)]
    smallest_intermediate = min(var.nbytes for var in intermediates)
    for result, want in zip(results, [expected.detach(), *gradients], strict=True):
        with watch() as activity:
            allocated = bytes_allocated_by(result.sync)
        np.testing.assert_allclose(result.numpy(), want.numpy(), rtol=0, atol=1e-5)
        assert activity.templates.count("contraction") == contractions, activity.templates
        assert allocated < smallest_intermediate


pytestmark = pytest.mark.usefixtures("nothing_pending")


def test_a_matmul_of_broadcasts():
    def ours(a, b):
        left, right = a.broadcast([37, 29, 43], [2]), b.broadcast([37, 29, 43], [0])
        product = left * right
        return product.sum(1), left, right, product

    check(ours, torch.matmul, whole_numbers(37, 29), whole_numbers(29, 43))


def test_a_matmul_by_implicit_broadcasting_with_both_factors_transposed():
    def ours(a, b):
        product = b.unsqueeze(0) * a.t().unsqueeze(1)
        return product.sum(-1), product

    check(ours, lambda a, b: a.T @ b.T, whole_numbers(29, 37), whole_numbers(43, 29))


def test_a_batched_einsum_over_two_axes():
    def ours(a, b):
        space = [3, 19, 5, 7, 21]
        product = a.reindex(space, ["i2", "i0", "i1", "i3"]) * b.broadcast(space, [1])
        return product.sum([2, 3]), product

    arrays = whole_numbers(5, 3, 19, 7), whole_numbers(3, 5, 7, 21)
    check(ours, lambda a, b: torch.einsum("kbil,bklj->bij", a, b), *arrays)


class Geometry(NamedTuple):
    size: tuple = (3, 3)
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1

    def positions(self, image):
        reaches = [self.dilation * (taps - 1) + 1 for taps in self.size]
        pairs = zip(image, reaches, strict=True)
        return [(n + 2 * self.padding - reach) // self.stride + 1 for n, reach in pairs]

    def index(self, position, tap):
        return f"i{position}*{self.stride}-{self.padding}+i{tap}*{self.dilation}"

    def in_torch(self, x, w):
        return functional.conv2d(x, w, None, *self[1:])


PLAIN, PADDED, STRIDED = Geometry(), Geometry(padding=1), Geometry((3, 2), 2, 1)
DILATED, POINTWISE = Geometry((2, 3), 3, 2, 2), Geometry((1, 1), 2)


@pytest.mark.parametrize("geometry", [PLAIN, PADDED, STRIDED, DILATED, POINTWISE], ids=str)
def test_an_nchw_convolution(geometry):
    def ours(x, w):
        space = [2, 18, 10, *geometry.positions((11, 9)), *geometry.size]
        patches = x.reindex(space, ["i0", "i2", geometry.index(3, 5), geometry.index(4, 6)])
        filters = w.broadcast(space, [0, 3, 4])
        product = patches * filters
        return product.sum([2, 5, 6]), patches, filters, product

    arrays = whole_numbers(2, 10, 11, 9), whole_numbers(18, 10, *geometry.size)
    check(ours, geometry.in_torch, *arrays)


@pytest.mark.parametrize(
    ("geometry", "spelling"),
    [
        (PLAIN, "broadcast_var"),
        (PLAIN, "reindex"),
        (STRIDED, "reindex"),
        (DILATED, "broadcast_var"),
    ],
    ids=str,
)
def test_an_nhwc_convolution_as_in_jittors_tutorial(geometry, spelling):
    def ours(x, w):
        space = [2, *geometry.positions((11, 9)), *geometry.size, 10, 18]
        xx = x.reindex(space, ["i0", geometry.index(1, 3), geometry.index(2, 4), "i5"])
        if spelling == "reindex":
            ww = w.reindex(space, ["i3", "i4", "i5", "i6"])
        else:
            ww = w.broadcast_var(xx)
        yy = xx * ww
        return yy.sum([3, 4, 5]), xx, ww, yy

    def theirs(x, w):
        return geometry.in_torch(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1)).permute(0, 2, 3, 1)

    check(ours, theirs, whole_numbers(2, 11, 9, 10), whole_numbers(*geometry.size, 10, 18))


@pytest.mark.parametrize("geometry", [Geometry(groups=2), Geometry((3, 3), 2, 1, 1, 3)], ids=str)
def test_a_grouped_convolution(geometry):
    groups = geometry.groups

    def ours(x, w):
        positions = geometry.positions((11, 9))
        space = [2, groups, 9, 5, *positions, 3, 3]
        patches = x.reindex(space, ["i0", "i1*5+i3", geometry.index(4, 6), geometry.index(5, 7)])
        product = patches * w.reindex(space, ["i1*9+i2", "i3", "i6", "i7"])
        return product.sum([3, 6, 7]).reshape([2, groups * 9, *positions]), patches, product

    arrays = whole_numbers(2, groups * 5, 11, 9), whole_numbers(groups * 9, 5, 3, 3)
    check(ours, geometry.in_torch, *arrays)


def test_a_transposed_convolution_spelled_as_a_scatter():
    def ours(x, w):
        space = [2, 10, 18, 6, 5, 3, 3]
        product = x.broadcast(space, [2, 5, 6]) * w.broadcast(space, [0, 3, 4])
        indices = ["i0", "i2", "i3*2+i5-1", "i4*2+i6-1"]
        return product.reindex_reduce("add", [2, 18, 11, 9], indices), product

    arrays = whole_numbers(2, 10, 6, 5), whole_numbers(10, 18, 3, 3)
    check(ours, lambda x, w: functional.conv_transpose2d(x, w, None, 2, 1), *arrays)


@pytest.mark.parametrize("kind", ["max", "mean"])
def test_pooling_never_stores_its_windows(kind):
    def ours(x):
        indices = ["i0", "i1", "i2+i4-2", "i3+i5-2"]
        windows = x.reindex([2, 6, 13, 11, 5, 5], indices, -np.inf if kind == "max" else 0)
        return getattr(windows, kind)([4, 5]), windows

    pool = functional.max_pool2d if kind == "max" else functional.avg_pool2d
    distinct = np.random.default_rng(0).permutation(2 * 6 * 13 * 11).astype("float32") / 1024
    check(ours, lambda x: pool(x, 5, 1, 2), distinct.reshape(2, 6, 13, 11), contractions=0)


def test_a_held_intermediate_can_still_be_read_afterwards():
    a, b = whole_numbers(9, 8, 1), whole_numbers(1, 8, 17)
    product = stored(a) * stored(b)
    total = product.sum(1)
    assert run(total).templates == ["contraction"]
    assert bytes_allocated_by(product.sync) == product.nbytes
    np.testing.assert_array_equal(product.numpy(), a * b)
    np.testing.assert_array_equal(total.numpy(), (a * b).sum(1))


def test_what_only_looks_like_a_contraction_keeps_its_meaning():
    a, b = whole_numbers(9, 8, 1), whole_numbers(1, 8, 17)
    x, y = stored(a), stored(b)
    results = (x * y).max(1), (x + y).sum(1), (x * y).abs().sum(1)
    assert "contraction" not in run(*results).templates
    expected = (a * b).max(1), (a + b).sum(1), abs(a * b).sum(1)
    np.testing.assert_array_equal([result.numpy() for result in results], expected)


def test_narrow_products_wrap_before_their_sum_widens():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-100, 100, (32, 16, 1), "int8"), rng.integers(-100, 100, (16, 3), "int8")
    np.testing.assert_array_equal((jt.array(a) * jt.array(b)).sum(1).numpy(), (a * b).sum(1))


def test_padding_with_a_value_and_infinite_weights_are_not_skipped():
    data, weights = whole_numbers(12, 8), whole_numbers(3, 8, 17)
    weights[0, 0, 0] = np.inf
    for fill in (0, 2):
        patches = stored(data).reindex([12, 3, 8, 17], ["i0+i1-1", "i2"], fill)
        y = (patches * stored(weights)).sum([1, 2])
        assert "contraction" in run(y).templates
        padded = np.pad(data, [(1, 1), (0, 0)], constant_values=fill)
        with np.errstate(invalid="ignore"):
            expected = sum((padded[n : n + 12, :, None] * weights[n]).sum(1) for n in range(3))
        np.testing.assert_array_equal(y.numpy(), expected)


@pytest.mark.parametrize(
    ("indices", "skipped", "rows"),
    [
        *((["0", "3*i0-3"], "0", rows) for rows in (1, 5)),
        *((["2*i0", "i3"], "0", rows) for rows in (1, 5)),
        *((["i0+2", "i3"], "0", rows) for rows in (1, 5)),
        *((["i0", "i3"], "i1>i0", rows) for rows in (1, 5)),
        # With one row it would be a convolution, whose borders are padding.
        (["2*i0+2*i1", "i3"], "0", 5),
    ],
)
def test_a_scatter_of_infinite_products_makes_no_nan(indices, skipped, rows):
    a, b = (np.full(shape, np.inf, "float32") for shape in [(5, 6, 7, 1), (rows, 12, 7, 8)])
    # A slice, since only a product of views is gathered factor by factor.
    found = (stored(a) * stored(b)[:, 6:]).reindex_reduce("add", [24, 11], indices, [skipped])

    expected = np.zeros((24, 11), "float32")
    for point in np.ndindex(5, 6, 7, 8):
        names = {f"i{n}": i for n, i in enumerate(point)}
        row, column = (eval(index, names) for index in indices)
        if column >= 0 and not eval(skipped, names):
            expected[row, column] = np.inf
    np.testing.assert_array_equal(found.numpy(), expected)
