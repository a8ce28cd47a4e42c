import numpy as np
import pytest

import jtvm as jt
from jtvm import nn


def test_parts_and_marks():
    z = nn.ComplexNumber(jt.array([[1.0, 2.0]]))
    z.imag = jt.array([[3.0, 4.0]])
    assert (z.shape, z.dtype) == ([1, 2], "complex64")
    assert z.transpose().broadcast([1, 2, 1], [0]).squeeze(0).numpy().tolist() == [
        [1 + 3j],
        [2 + 4j],
    ]
    assert not z.stop_grad().requires_grad
    assert z.start_grad().detach().requires_grad
    assert repr(z).startswith("ComplexNumber(real=jt.Var([[1. 2.]]")


def test_the_norm_neither_overflows_nor_has_a_bad_gradient_at_zero():
    pairs = jt.array([[3e30, -4e30], [0, 0], [np.inf, 1]])
    norm = nn.view_as_complex(pairs).norm()
    np.testing.assert_allclose(norm.numpy(), [5e30, 0, np.inf], rtol=1e-6)
    np.testing.assert_allclose(jt.grad(norm, pairs).numpy()[:2], [[0.6, -0.8], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize(("dtype", "edge"), [("complex64", 89), ("complex128", 710)])
def test_exp_where_the_radius_overflows_or_vanishes(dtype, edge):
    reals = [-np.inf, -1600, 0.5, edge, edge + 11, 1600, np.inf, np.nan]
    numbers = [complex(real, imag) for real in reals for imag in (0, 1e-10, 1.5, -3)]
    z = np.array([*numbers, complex(-np.inf, np.inf), complex(0, np.inf)], dtype)
    with np.errstate(all="ignore"):
        expected = np.exp(z)
    pairs = jt.array(np.stack([z.real, z.imag], -1), dtype=z.real.dtype)
    result = nn.view_as_complex(pairs).exp().numpy()
    np.testing.assert_allclose(result.real, expected.real, rtol=1e-6)
    np.testing.assert_allclose(result.imag, expected.imag, rtol=1e-6)


def test_exp_of_a_real_number_has_a_gradient_by_the_imaginary_part():
    imag = jt.zeros(2)
    result = nn.ComplexNumber(jt.array([2.0, 1600.0]), imag).exp()
    first, overflowed = jt.grad(result.imag, imag).numpy()
    assert first == pytest.approx(np.exp(2))
    assert not np.isfinite(overflowed)


def test_mistakes():
    with pytest.raises(ValueError, match="last axis of two"):
        nn.view_as_complex(jt.ones((2, 3)))
    with pytest.raises(ValueError, match=r"\[2\] and \[3\]"):
        nn.ComplexNumber(jt.ones((2,)), jt.ones((3,)))
