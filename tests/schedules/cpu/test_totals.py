"""Long float32 sums do not drift, along whichever axis and under whichever template."""

import numpy as np
import pytest

import jtvm as jt
from tests.kernels import run, stored

COUNT = 10**8


@pytest.fixture(scope="module", params=["constant", "random"])
def values(request):
    """A constant makes every rounding error lean the same way."""
    if request.param == "constant":
        data = np.broadcast_to(np.float32(0.1), COUNT)
    else:
        data = np.random.default_rng(0).random(COUNT, "float32")
    yield data, stored(data).stop_grad()
    jt.gc()


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((COUNT,), 0), ((2, -1), 1), ((-1, 2), 0), ((-1, 100), 0), ((10**4, -1), 0), ((100, -1), 1)],
)
def test_sums(values, shape, axis):
    data, x = values
    expected = data.reshape(shape).sum(axis, dtype="float64")
    np.testing.assert_allclose(x.reshape(shape).sum(axis).numpy(), expected, rtol=1e-5)


def test_a_dot_product(values):
    data, x = values
    expected = np.einsum("i,i", data, data, dtype="float64")
    np.testing.assert_allclose((x * x).sum().item(), expected, rtol=1e-5)


def test_a_very_deep_matmul(values):
    data, x = values
    matrix, reference = x.reshape(2, -1), data.reshape(2, -1)
    product = matrix @ matrix.t()
    assert "contraction" in run(product).templates
    expected = np.einsum("ik,jk", reference, reference, dtype="float64")
    np.testing.assert_allclose(product.numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize("options", [{"split0": 7, "order1": 1}, {"lanes": 1, "parts": 1}], ids=str)
def test_no_config_makes_a_sum_drift(values, options):
    data, x = values
    with jt.flag_scope(compile_options=options):
        total = x.sum()
    np.testing.assert_allclose(total.item(), data.sum(dtype="float64"), rtol=1e-5)


def test_a_scatter_of_many_terms_into_few_places():
    x = stored(np.full(3 * 10**6, 0.1, "float32"))
    totals = x.reindex_reduce("add", [3], ["i0*i0%3"])
    np.testing.assert_allclose(totals.numpy(), [1e5, 2e5, 0], rtol=1e-5)
