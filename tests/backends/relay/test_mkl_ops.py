"""`jt.mkl_ops`, against PyTorch."""

import pytest
import torch.nn.functional as F

import jtvm as jt
from jtvm.errors import ArgumentError, DTypeError, ShapeError
from tests.backends.relay.by_hand import (
    AXES,
    assert_close,
    capture,
    library_calls,
    normal,
    torch_answers,
)


@pytest.mark.parametrize(
    ("xformat", "wformat", "yformat", "groups"),
    [("abcd", "oihw", "abcd", 2), ("acdb", "hwio", "acdb", 1), ("acdb", "hwio", "abcd", 3)],
)
def test_the_three_convolutions(xformat, wformat, yformat, groups):
    x, w = normal(2, 6, 11, 9), normal(12, 6 // groups, 3, 2)
    geometry = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": groups}
    dy, expected = torch_answers(F.conv2d, x, w, **geometry)
    x, w, dy = (a.transpose(AXES[f]) for a, f in ((x, xformat), (w, wformat), (dy, yformat)))
    arguments = (2, 1, 1, 2, 1, 2, groups, xformat, wformat, yformat)
    with capture() as logs:
        results = [
            jt.mkl_ops.mkl_conv(x, w, *arguments).numpy(),
            jt.mkl_ops.mkl_conv_backward_x(w, dy, 11, 9, *arguments).numpy(),
            jt.mkl_ops.mkl_conv_backward_w(x, dy, 3, 2, *arguments).numpy(),
        ]
    assert library_calls(logs) == ["mkl_conv", "mkl_conv_backward_w", "mkl_conv_backward_x"]
    for actual, wanted, name in zip(results, expected, (yformat, xformat, wformat), strict=True):
        assert_close(actual, wanted.transpose(AXES[name]))


def test_the_gradients_take_one_stride_padding_and_dilation_too():
    x, w = normal(2, 5, 9, 11), normal(7, 5, 3, 3)
    dy, (_, dx, dw) = torch_answers(F.conv2d, x, w, stride=2, padding=1)
    assert_close(jt.mkl_ops.mkl_conv_backward_x(w, dy, 9, 11, 2, 1, 1).numpy(), dx)
    assert_close(jt.mkl_ops.mkl_conv_backward_w(x, dy, 3, 3, 2, 1, 1).numpy(), dw)


@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_matmul_is_relayed_even_without_the_tuner(trans_a, trans_b):
    a, b = normal(13, 7), normal(7, 19)
    with capture(enable_tuner=0) as logs:
        c = jt.mkl_ops.mkl_matmul(a.T if trans_a else a, b.T if trans_b else b, trans_a, trans_b)
        assert_close(c.numpy(), a.astype("float64") @ b)
    assert library_calls(logs) == ["mkl_matmul"]


def test_a_result_has_a_gradient():
    a, b = jt.array(normal(13, 7)), normal(7, 19)
    gradient = jt.grad(jt.mkl_ops.mkl_matmul(a, b, False, False).sum(), a)
    assert_close(gradient.numpy(), b.sum(1)[None].repeat(13, 0))


X, W = normal(1, 4, 5, 5), normal(6, 4, 3, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("mkl_matmul", (X[0, 0], W[0, 0]), ShapeError, "summed axes have 5 and 3"),
        ("mkl_matmul", (X, W), ShapeError, r"a needs 2 axes, not shape \[1, 4, 5, 5\]"),
        ("mkl_conv", (X.astype("int32"), W, 1, 1, 0, 0), DTypeError, "x must be float32"),
        ("mkl_conv", (X, W, 0, 1, 0, 0), ArgumentError, "stride must be at least 1"),
        ("mkl_conv", (X, W[:, :3], 1, 1, 0, 0), ShapeError, r"w of shape \[6, 4, 3, 3\], not"),
        ("mkl_conv", (X, W, 1, 1, 0, 0, 1, 1, 4), ShapeError, "groups=4 must divide"),
        ("mkl_conv", (X, W, 1, 1, 0, 0, 1, 1, 0), ArgumentError, "groups is a positive"),
        ("mkl_conv", (X, W, 1, 1, 0, 0, 1, 1, 1, "nchw"), ArgumentError, "xformat.*'nchw'"),
        ("mkl_conv_backward_x", (W, X, 5, 5, 1, 0, 1), ShapeError, r"y of shape \[1, 6, 3, 3\]"),
        ("mkl_conv_backward_w", (X, X, 7, 7, 1, 0, 1), ShapeError, "larger than the input"),
    ],
)
def test_bad_arguments_are_named(name, arguments, error, message):
    with pytest.raises(error, match=f"{name}: .*{message}"):
        getattr(jt.mkl_ops, name)(*arguments)
