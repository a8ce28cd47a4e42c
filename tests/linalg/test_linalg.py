import itertools

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import linalg, nn
from jtvm.errors import DTypeError, GradientError, ShapeError

REAL, IMAGINARY = np.random.default_rng(0).normal(size=(2, 2, 3, 3)).astype("float32")


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def complex_array(z):
    pairs = z.value.numpy()
    return pairs[..., 0] + 1j * pairs[..., 1]


def test_the_factors_multiply_to_the_matrix():
    u, s, v = (part.numpy() for part in linalg.svd(REAL[:, :2]))
    close(u * s[:, None] @ v, REAL[:, :2])
    symmetric = REAL + REAL.swapaxes(1, 2)
    w, v = (part.numpy() for part in linalg.eigh(np.tril(symmetric)))
    close(symmetric @ v, v * w[:, None])


def test_singular_matrices_have_a_determinant_its_gradient_and_a_pseudo_inverse():
    x = jt.array([[[1.0, 2.0], [2.0, 4.0]], [[1.0, 2.0], [3.0, 4.0]]])
    close(jt.grad(linalg.det(x), x).numpy(), [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]]])
    sign, logarithm = linalg.slogdet(x)
    close([sign.numpy(), logarithm.numpy()], [[0, -1], [-np.inf, np.log(2)]])
    rounded = np.outer(REAL[0, 0], REAL[0, 1])
    close(linalg.pinv(rounded).numpy(), rounded.T / (rounded**2).sum())


@pytest.mark.parametrize(
    ("function", "values", "words"),
    [
        (linalg.inv, [[1, 2], [2, 4]], "singular"),
        (lambda a: linalg.solve(a, a), [[0, 0], [0, 0]], "singular"),
        (linalg.cholesky, [[1, 2], [2, 1]], "not positive definite"),
        (linalg.pinv, [[np.inf, 0], [0, 1]], "infinity"),
    ],
)
def test_a_bad_matrix_is_named_when_its_result_is_read(function, values, words):
    result = function(jt.array(values, "float32"))
    assert (jt.array([1.0]) + 1).item() == 2
    with pytest.raises(linalg.LinAlgError, match=rf"test_linalg.py:\d+: .*{words}"):
        result.sync()


def test_bad_arguments():
    with pytest.raises(ShapeError, match="square"):
        linalg.det(jt.ones(2, 3))
    with pytest.raises(ShapeError, match="a matrix"):
        linalg.qr(jt.ones(2))
    with pytest.raises(ShapeError, match="does not fit"):
        linalg.solve(jt.ones(2, 2), jt.ones(3))
    with pytest.raises(DTypeError, match="takes floats"):
        linalg.inv(jt.ones(2, 2, dtype="int32"))
    with pytest.raises(DTypeError, match="ComplexNumber"):
        linalg.complex_inv(jt.ones(2, 2))


def test_mixed_precision_leaves_gradients_in_float32():
    x = jt.array(REAL)
    plain = jt.grad(linalg.inv(x), x).numpy()
    with jt.ops.autocast("cpu"):
        close(jt.grad(linalg.inv(x), x).numpy(), plain)


def test_jit_replays_a_call_with_its_gradient_and_its_error():
    bodies = itertools.count()

    @jt.jit
    def inverse(x):
        next(bodies)
        y = linalg.inv(x)
        return y + 1, jt.grad(y, x)

    for n in range(6):
        y, gradient = inverse(jt.array([[2.0**-n]]))
        assert (y.item(), gradient.item()) == (2**n + 1, -(4**n))
    with pytest.raises(linalg.LinAlgError, match=r"linalg\.inv at .*singular"):
        inverse(jt.array([[0.0]]))
    assert next(bodies) == 2


def test_complex_matrices():
    z, want = nn.ComplexNumber(jt.array(REAL), jt.array(IMAGINARY)), REAL + 1j * IMAGINARY
    close(complex_array(linalg.inv(z)), np.linalg.inv(want))
    q, r = map(complex_array, linalg.qr(z))
    close(q @ r, want)
    u, s, v = map(complex_array, linalg.svd(z))
    close(u * s[:, None] @ v, want)
    for given, matrix in [(z, want), (REAL, REAL)]:
        w, v = map(complex_array, linalg.eig(given))
        close(matrix @ v, v * w[:, None])
        close(w.sum(-1), np.trace(matrix, axis1=1, axis2=2))
    with pytest.raises(GradientError, match="eig has no gradient"):
        jt.grad(linalg.eig(z)[0].value, z.value)


def test_einsum_is_the_same_function():
    assert linalg.einsum is jt.einsum


def test_the_norm_of_zeros_is_zero_and_so_is_its_gradient():
    x = jt.zeros(3)
    assert (linalg.norm(x).item(), jt.grad(linalg.norm(x), x).tolist()) == (0, [0, 0, 0])


@pytest.mark.parametrize("order", ["nuc", -2, 1, -np.inf])
def test_matrix_norms_over_any_axes(order):
    want = torch.linalg.norm(torch.tensor(REAL), order, (2, 0), True)
    close(linalg.norm(REAL, order, (2, 0), True).numpy(), want)


def test_powers_from_the_inverse_up():
    for n in (-1, 0):
        close(linalg.matrix_power(REAL, n).numpy(), np.linalg.matrix_power(REAL, n))


@pytest.mark.parametrize("a", [REAL[0, :, :2], REAL[0, [0, 1, 0]]], ids=["tall", "singular"])
def test_least_squares_has_pytorchs_four_results(a):
    want = torch.linalg.lstsq(torch.tensor(a), torch.tensor(IMAGINARY[0]), driver="gelsd")
    for got, value in zip(linalg.lstsq(a, IMAGINARY[0]), want, strict=True):
        close(got.numpy(), torch.atleast_1d(value))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: linalg.norm(REAL, 2), "does not suit"),
        (lambda: linalg.norm(REAL[0], 3), "ord is one of"),
        (lambda: linalg.vector_norm(REAL, dim=(0, -3)), "twice"),
        (lambda: linalg.eigvalsh(REAL, "X"), "UPLO"),
        (lambda: linalg.lstsq(REAL[0], REAL[0, :2]), "does not fit"),
        (lambda: linalg.solve_triangular(REAL[0], REAL[0, :2], upper=True), "does not fit"),
    ],
)
def test_arguments_that_do_not_fit_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("order", [-1, -2])
def test_a_negative_order_of_zeros_and_of_large_elements(order):
    rows = [[0.0, 2.0], [1e17, 3e17], [1.0, -2.0]]
    x, tensor = jt.array(rows, "float64"), torch.tensor(rows, dtype=torch.float64).requires_grad_()
    ours, theirs = linalg.vector_norm(x, order, 1), torch.linalg.vector_norm(tensor, order, 1)
    np.testing.assert_allclose(ours.numpy(), theirs.detach())
    np.testing.assert_allclose(
        jt.grad(ours, x).numpy(), torch.autograd.grad(theirs.sum(), tensor)[0]
    )


def test_a_norm_over_an_empty_list_of_axes_is_over_all():
    assert linalg.vector_norm(jt.ones(2, 2), 2, []).tolist() == [2]
