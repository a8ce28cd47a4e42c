"""What `use_mkl=1` and `relay0` hand to oneDNN, what the logs say of it, and the results."""

import functools

import numpy as np
import pytest
import torch.nn.functional as F

import jtvm as jt
from jtvm.errors import ArgumentError
from jtvm.testing import find_log_with_re, simple_parser
from tests.backends.relay.by_hand import (
    AXES,
    assert_close,
    capture,
    conv,
    conv_transpose,
    library_calls,
    library_keys,
    normal,
    torch_answers,
    with_gradients,
)

ALL_THREE = ["mkl_conv", "mkl_conv_backward_w", "mkl_conv_backward_x"]


def test_a_convolution_is_proposed_for_relay_but_not_relayed_by_default():
    x, w = normal(2, 5, 9, 11), normal(7, 5, 3, 3)
    with capture() as logs:
        y = conv(jt.array(x), jt.array(w), padding=1).numpy()
    (candidates,) = find_log_with_re(logs, r"Run tuner conv: confidence\(20\) candidates\((.*)\)$")
    assert simple_parser(candidates) == {"relay0": [1, 0]}
    assert not find_log_with_re(logs, r"Run tuner matmul: confidence\(20\)")
    assert library_calls(logs) == []
    assert_close(y, torch_answers(F.conv2d, x, w, padding=1)[1][0])


@pytest.mark.parametrize(
    "flags", [{"use_mkl": 1}, {"compile_options": {"relay0": 1}}], ids=["use_mkl", "relay0"]
)
def test_a_convolution_is_one_call_and_equals_the_plain_loops(flags):
    x, w = jt.array(normal(2, 5, 9, 11)), jt.array(normal(7, 5, 3, 3))
    with capture(**flags) as logs:
        relayed = conv(x, w, padding=1).numpy()
    with capture(enable_tuner=0, **flags) as plain_logs:
        plain = conv(x, w, padding=1).numpy()
    (key,) = library_keys(logs)
    assert key.startswith("mkl_conv«T:float32«XFORMAT:abcd«WFORMAT:oihw«YFORMAT:abcd«")
    assert len(find_log_with_re(logs, r"get_relay_src.*@relay_op")) == 1
    assert library_calls(plain_logs) == []
    assert_close(relayed, plain)


@pytest.mark.parametrize(
    ("xformat", "wformat", "filters", "arguments"),
    [
        ("abcd", "oihw", (7, 5, 3, 3), {"padding": 1}),
        ("acdb", "oihw", (7, 5, 3, 2), {"stride": 2, "padding": 1}),
        ("acdb", "hwio", (17, 9, 3, 3), {"dilation": 2, "padding": 1}),
        ("abcd", "oihw", (6, 4, 3, 3), {"groups": 2, "stride": 3, "dilation": 2, "padding": 2}),
        ("abcd", "oihw", (16, 1, 3, 3), {"groups": 16, "padding": 1}),
        ("abcd", "oihw", (7, 5, 1, 1), {"stride": 2, "padding": 1}),
        ("acdb", "oihw", (7, 5, 1, 1), {}),
        ("abcd", "oihw", (7, 5, 2, 2), {"stride": 2}),
    ],
    ids=["nchw", "nhwc", "hwio", "groups", "depthwise", "pointwise", "nhwc pointwise", "patches"],
)
def test_both_gradients_make_three_calls(xformat, wformat, filters, arguments):
    x, w = normal(2, filters[1] * arguments.get("groups", 1), 9, 11), normal(*filters)
    dy, expected = torch_answers(F.conv2d, x, w, **arguments)
    axes = [AXES[name] for name in (xformat, wformat, xformat)]
    given = [a.transpose(order) for a, order in zip((x, w, dy), axes, strict=True)]
    spelled = functools.partial(conv, xformat=xformat, wformat=wformat, **arguments)
    with capture(use_mkl=1) as logs:
        results = with_gradients(spelled, *given)
    assert library_calls(logs) == ALL_THREE
    assert all(f"«XFORMAT:{xformat}«WFORMAT:{wformat}«" in key for key in library_keys(logs))
    for actual, wanted, name in zip(results, expected, (xformat, xformat, wformat), strict=True):
        assert_close(actual, wanted.transpose(AXES[name]))


@pytest.mark.parametrize("function", [conv_transpose, jt.nn.conv_transpose2d])
def test_a_transposed_convolution_makes_three_calls_and_equals_the_plain_loops(function):
    x, w, arguments = normal(2, 5, 6, 7), normal(5, 3, 3, 3), {"stride": 2, "padding": 1}
    dy, expected = torch_answers(F.conv_transpose2d, x, w, **arguments)
    spelled = functools.partial(function, **arguments)
    with capture(use_mkl=1) as logs:
        results = with_gradients(spelled, x, w, dy)
    with jt.flag_scope(enable_tuner=0):
        plain = with_gradients(spelled, x, w, dy)
    assert library_calls(logs) == ALL_THREE
    assert all("«WFORMAT:oihw«" in key for key in library_keys(logs))
    for actual, unrelayed, wanted in zip(results, plain, expected, strict=True):
        assert_close(actual, unrelayed)
        assert_close(actual, wanted)


@pytest.mark.parametrize(("trans_a", "trans_b"), ["NN", "TN", "NT", "TT"])
def test_a_matmul_is_one_call_and_equals_the_plain_loops(trans_a, trans_b):
    a, b = normal(13, 7), normal(7, 19)

    def product():
        left = jt.array(a.T).t() if trans_a == "T" else jt.array(a)
        right = jt.array(b.T).t() if trans_b == "T" else jt.array(b)
        return (left.broadcast([13, 7, 19], [2]) * right.broadcast([13, 7, 19], [0])).sum(1).numpy()

    with capture(use_mkl=1) as logs:
        relayed = product()
    with jt.flag_scope(enable_tuner=0):
        plain = product()
    (key,) = library_keys(logs)
    assert key.startswith(f"mkl_matmul«T:float32«Trans_a:{trans_a}«Trans_b:{trans_b}«")
    (candidates,) = find_log_with_re(logs, r"tuner matmul: confidence\(20\) candidates\((.*)\)$")
    assert simple_parser(candidates) == {"relay0": [1, 0]}
    assert_close(relayed, plain)
    assert_close(relayed, a.astype("float64") @ b)


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: (a @ b) * 0.3 + b[0],
        lambda a, b: a[1:, 2:9] @ b[3:10, ::2],
        lambda a, b: a[::-1] @ b,
        lambda a, b: a[:, :2] @ b[:2],
        lambda a, b: a.reshape(4, 12, 3) @ b[:3],
        lambda a, b: a @ b[:, :3],
    ],
    ids=["epilogue", "slices", "reversed", "shallow", "three axes", "narrow"],
)
def test_what_surrounds_a_matmul_is_generated(formula):
    a, b = normal(12, 12), normal(12, 5)
    with capture(use_mkl=1) as logs:
        result = formula(jt.array(a), jt.array(b)).numpy()
    assert library_calls(logs) == ["mkl_matmul"]
    assert_close(result, formula(a.astype("float64"), b))


def test_a_second_pass_over_the_terms_is_generated():
    a, b = normal(9, 3, 1), normal(3, 7)
    with capture(use_mkl=1) as logs:
        terms = jt.array(a) * jt.array(b)
        result = (terms - terms.sum(1, keepdims=True)).numpy()
    assert library_calls(logs) == ["mkl_matmul"]
    assert_close(result, a * b - (a * b).sum(1, keepdims=True))


def test_padding_that_is_not_zero_and_filters_that_are_turned_round():
    x, w = normal(2, 16, 9, 11), normal(5, 16, 3, 3)
    terms = [2, 5, 9, 11, 16, 3, 3]
    with capture(use_mkl=1) as logs:
        patches = jt.array(x).reindex(terms, ["i0", "i4", "i2+i5-1", "i3+i6-1"], 2.5)
        turned = jt.array(w)[:, :, ::-1, ::-1]
        y = (patches * turned.broadcast(terms, [0, 2, 3])).sum([4, 5, 6]).numpy()
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=2.5)
    assert library_calls(logs) == ["mkl_conv_backward_x"]
    assert_close(y, torch_answers(F.conv2d, padded, w[:, :, ::-1, ::-1].copy())[1][0])


def test_another_slice_runs_the_same_plan_on_other_rows():
    a, b = normal(20, 12), normal(12, 5)
    left, right = jt.array(a), jt.array(b)
    with capture(use_mkl=1) as logs:
        for start in (1, 7, 3):
            assert_close((left[start : start + 9] @ right).numpy(), a[start : start + 9] @ b)
    assert library_calls(logs) == ["mkl_matmul"] * 3


def test_half_floats_are_widened_for_the_library():
    a, b = normal(9, 12).astype("float16"), normal(12, 5).astype("float16")
    with capture(use_mkl=1) as logs:
        result = (jt.array(a) @ jt.array(b)).numpy()
    assert library_calls(logs) == ["mkl_matmul"]
    np.testing.assert_allclose(result, a.astype("float64") @ b, rtol=2e-3, atol=1e-3)


def test_other_dtypes_are_generated_unless_the_user_insists():
    a = normal(9, 9).astype("float64")
    with capture(use_mkl=1) as logs:
        assert_close((jt.array64(a) @ jt.array64(a)).numpy(), a @ a)
    assert library_calls(logs) == []
    with capture(compile_options={"relay0": 1}):
        product = jt.array64(a) @ jt.array64(a)
    with pytest.raises(ArgumentError, match=r"relay0=1 is impossible.*float32, not float64"):
        product.sync()
    del product


def test_training_updates_the_weights_in_place_as_generated_code_does():
    x, labels = jt.array(normal(4, 3, 8, 8)), jt.array([0, 3, 1, 2])

    def trained(use_mkl):
        jt.set_seed(5)
        nn = jt.nn
        model = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(128, 4))
        optimizer = jt.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        with capture(use_mkl=use_mkl) as logs:
            for _ in range(3):
                optimizer.step(nn.cross_entropy_loss(model(x), labels))
        return [parameter.numpy() for parameter in model.parameters()], library_calls(logs)

    (relayed, calls), (generated, _) = trained(1), trained(0)
    assert len(calls) == 3 * 5
    for actual, expected in zip(relayed, generated, strict=True):
        assert_close(actual, expected)
