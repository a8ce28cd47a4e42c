"""Operators written as TVM tensor expressions."""

import re
from collections import namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm import te, tirx, topi

import jtvm as jt
from jtvm.errors import CustomOpError, DTypeError, IndexingError
from tests.ops.checks import assert_close, assert_same, check_against_torch, sample


def mapped(function):
    """The operator that applies `function` to the elements of vectors."""
    return jt.tensor_expression(
        lambda *xs: te.compute(xs[0].shape, lambda i: function(*(x[i] for x in xs)))
    )


@jt.tensor_expression
def convolve(x, w, stride=1):
    (n, c, length), (o, _, taps) = x.shape, w.shape
    padded = te.compute(
        (n, c, length + 2),
        lambda b, k, i: te.if_then_else(te.any(i < 1, i > length), 0.0, x[b, k, i - 1]),
    )
    k, t = te.reduce_axis((0, c)), te.reduce_axis((0, taps))
    return te.compute(
        (n, o, (length + 2 - taps) // stride + 1),
        lambda b, f, i: te.sum(padded[b, k, i * stride + t] * w[f, k, t], axis=[k, t]),
    )


def test_a_padded_convolution_has_two_derivatives():
    check_against_torch(
        lambda x, w: convolve(x, w, stride=2),
        lambda x, w: F.conv1d(x, w, stride=2, padding=1),
        sample(2, 3, 9),
        sample(4, 3, 3),
        order=2,
    )


@pytest.mark.cpu_only
def test_it_compiles_to_the_kernels_of_the_same_operator_in_reindex():
    x, w = jt.array(sample(2, 8, 20)), jt.array(sample(16, 8, 3))
    shape = [2, 16, 20, 8, 3]
    terms = x.reindex(shape, ["i0", "i3", "i2 + i4 - 1"]) * w.reindex(shape, ["i1", "i3", "i4"])
    ours, theirs = (
        re.findall(r"(?:computes|loops|schedule) .*", str(jt.explain(jt.nn.relu(y))))
        for y in (convolve(x, w), terms.sum([3, 4]))
    )
    assert "contraction" in ours[-1]
    assert ours == theirs


def test_reductions_start_anywhere_and_take_a_where():
    product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype))

    @jt.tensor_expression
    def folds(x, y):
        k = te.reduce_axis((-1, 4))
        return [
            te.compute(
                (4,), lambda i: te.sum(x[i, k] * y[k, i], axis=k, where=te.all(k >= 0, k < i))
            ),
            te.compute((4,), lambda i: te.max(x[i, k + 1], axis=k, where=k < i)),
            te.compute((4,), lambda i: te.min(x[i, k + 1], axis=k, init=y[0, i])),
            te.compute((4,), lambda i: product(x[i, k + 1], axis=k, where=x[i, k + 1] > 0)),
        ]

    def expected(x, y):
        below = torch.ones(4, 5).tril().bool()
        return torch.cat([
            (x * y.T).tril(-1).sum(1),
            x.masked_fill(~below, -torch.inf).amax(1),
            torch.minimum(x.amin(1), y[0]),
            torch.where(x > 0, x, 1).prod(1),
        ])  # fmt: skip

    check_against_torch(
        lambda x, y: jt.concat(folds(x, y)), expected, sample(4, 5), sample(5, 4), order=2
    )


def test_topi_operators_and_lists_of_vars():
    @jt.tensor_expression
    def network(pieces, w):
        joined = topi.reshape(topi.concatenate(pieces, 1), (4, 3))
        scores = topi.nn.softmax(topi.matmul(joined, w))
        return topi.divide(topi.transpose(scores), topi.sum(topi.abs(w)))

    check_against_torch(
        lambda a, b, w: network([a, b], w=w),
        lambda a, b, w: (torch.cat([a, b], 1).reshape(4, 3) @ w).softmax(1).T / w.abs().sum(),
        sample(2, 2),
        sample(2, 4),
        sample(3, 5),
    )


def test_the_math_functions():
    unary = "exp log log2 log10 log1p exp2 sqrt rsqrt sigmoid tanh erf sin floor ceil trunc round"
    pairs = [(getattr(tirx, name), getattr(torch, name)) for name in unary.split()]
    binary = [(getattr(tirx, n), getattr(torch, n)) for n in ("atan2", "hypot", "copysign", "fmod")]
    binary += [(tirx.power, torch.pow), (tirx.logaddexp, torch.logaddexp)]
    check_against_torch(
        mapped(lambda a, b: sum(f(a) for f, _ in pairs) + sum(f(a, b) for f, _ in binary) * 0.1),
        lambda a, b: sum(f(a) for _, f in pairs) + sum(f(a, b) for _, f in binary) * 0.1,
        sample(7, dtype="float64", low=0.2, high=3),
        sample(7, dtype="float64", seed=1),
        tolerance=1e-9,
    )


def test_special_floats_keep_their_meaning():
    x = np.array([np.nan, -np.inf, -2.5, -0.0, 0.5, 1.5], "float32")
    functions = {
        te.isnan: np.isnan,
        te.isinf: np.isinf,
        te.isfinite: np.isfinite,
        te.round: np.round,
        te.trunc: np.trunc,
        lambda a: te.fmod(a, 2.0): lambda a: np.fmod(a, 2),
        lambda a: te.max(a, 0.0): lambda a: np.maximum(a, 0),
        lambda a: te.if_then_else(a > 0, a, np.nan): lambda a: np.where(a > 0, a, np.nan),
    }
    results = [mapped(function)(x) for function in functions]
    jt.sync(results)
    with np.errstate(invalid="ignore"):
        for result, expected in zip(results, functions.values(), strict=True):
            assert_same(result, expected(x))
    assert_same(jt.tensor_expression(topi.max)(x[1:2].repeat(2)), -np.inf)


def test_integers_divide_and_wrap_as_in_tvm():
    @jt.tensor_expression
    def integers(a, b):
        return te.compute(
            a.shape,
            lambda i: (
                a[i] // b[i] * 100 + a[i] % b[i],
                te.truncdiv(a[i], b[i]) * 100 + te.truncmod(a[i], b[i]),
                te.truncdiv(i - 3, 2) * 100 + (i - 3) % 2 + (i << 2 ^ 5),
                i * 1103515245 // 7 + i.astype("int8").astype("int32"),
            ),
        )

    a, b = np.array([7, -7, 7, -7, 6, 0], "int32"), np.array([2, 2, -2, -2, -3, 5], "int32")
    i = np.arange(6, dtype="int32")
    results = integers(a, b)
    jt.sync(results)
    assert_same(results[0], a // b * 100 + a % b, "int32")
    assert_same(results[1], np.trunc(a / b) * 100 + np.fmod(a, b))
    assert_same(results[2], np.trunc((i - 3) / 2) * 100 + (i - 3) % 2 + (i << 2 ^ 5))
    assert_same(results[3], i * 1103515245 // 7 + i)


def test_a_branch_that_is_not_taken_leaks_nothing():
    @jt.tensor_expression
    def guarded(x, scale):
        def element(i):
            previous = te.if_then_else(i > 0, scale[0] / x[i - 1], 0.0)
            return tirx.Select(te.all(i > 0, x[i - 1] > 0), previous * te.log(x[i - 1]), scale[0])

        return te.compute(x.shape, element)

    def expected(x, scale):
        values = [scale[0] / v * v.log() if v > 0 else scale[0] for v in x[:-1].nan_to_num(-1)]
        return torch.stack([scale[0], *values])

    x = np.array([2, 0, -1, 0.5, 3, 0], "float32")
    check_against_torch(guarded, expected, x, sample(1), order=2)
    x[2] = np.nan
    x, scale = jt.array(x), jt.array(sample(1))
    assert all(np.isfinite(g.numpy()).all() for g in jt.grad(guarded(x, scale), [x, scale]))


def test_a_where_keeps_nans_out_of_a_product_and_its_gradients():
    @jt.tensor_expression
    def causal(p, v):
        k = te.reduce_axis((0, 6))
        return te.compute((5, 8), lambda i, j: te.sum(p[i, k] * v[k, j], axis=k, where=k <= i))

    p, v = sample(5, 6), sample(6, 8)
    spoiled = [jt.array(np.where(np.tri(5, 6), p, np.nan).astype("float32")), jt.array(v)]
    spoiled[1][5] = np.inf
    y = causal(*spoiled)
    dp, dv = jt.grad(y * y, spoiled)
    expected = np.tril(p) @ v
    assert_close(y, expected)
    assert_close(dp, np.tril(2 * expected @ v.T), 1e-4)
    assert_close(dv, np.tril(p).T @ (2 * expected), 1e-4)


def test_a_gradient_that_is_a_contraction_keeps_its_guard():
    @jt.tensor_expression
    def weighted(a, w):
        k = te.reduce_axis((0, 4))
        return te.compute(
            (3, 4), lambda c, i: te.sum(te.log(a[i, k]) * w[c, i + k], axis=k, where=k <= i)
        )

    a, w = sample(4, 4, low=0.5), jt.array(sample(3, 7))
    expected = np.zeros((3, 7))
    for i, k in zip(*np.tril_indices(4), strict=True):
        expected[:, i + k] += np.log(a[i, k])
    assert_close(jt.grad(weighted(np.tril(a), w), w), expected)


@jt.tensor_expression
def lookup(table, ids):
    return te.compute(
        (ids.shape[0], table.shape[1]),
        lambda i, j: te.if_then_else(ids[i] >= 0, table[ids[i], j] * table[ids[i], 0], 0.0),
        name="rows",
    )


def test_indices_may_be_data():
    ids = np.array([2, -1, 0, 2], "int32")
    check_against_torch(
        lambda table: lookup(table, ids),
        lambda table: table[ids] * table[ids, :1] * torch.tensor(ids >= 0)[:, None],
        sample(3, 5),
        order=2,
    )
    with pytest.raises(IndexingError, match=r"index 3 .* axis 0 of 'table'.* lookup: 'rows'"):
        lookup(sample(3, 5), ids + 1).sync()


@pytest.mark.parametrize(
    ("element", "index"),
    [
        (lambda x, i, j: x[i + 1], 4),
        (lambda x, i, j: te.if_then_else(i + j < 4, x[i + j - 1], 0.0), -1),
        (lambda x, i, j: te.if_then_else(j > 0, x[i + j], 0.0), 4),
        (lambda x, i, j: te.if_then_else(j > 0, x[4], 0.0), 4),
    ],
)
def test_an_unguarded_read_out_of_range_is_named(element, index):
    @jt.tensor_expression
    def shifted(signal):
        return te.compute((4, 3), lambda i, j: element(signal, i, j), name="out")

    message = rf"shifted: 'out' reads index {index}, .* axis 0 of 'signal', of shape \[4\]"
    with pytest.raises(IndexingError, match=message):
        shifted(jt.ones(4))


def test_a_guard_need_not_be_spelled_as_the_bounds_are():
    halves = jt.tensor_expression(
        lambda x: te.compute((9,), lambda i: te.if_then_else(i * i < 60, x[i // 2], -1.0))
    )
    assert_same(halves(jt.array([1.0, 2, 3, 4])), [1, 1, 2, 2, 3, 3, 4, 4, -1])


def test_empty_tensors_and_stages_that_read_nothing():
    total = jt.tensor_expression(topi.sum)
    assert_same(total(jt.zeros((0, 3)), 0), [0, 0, 0])
    assert total(jt.zeros((0, 3)), 1).numpy().shape == (0,)
    eye = jt.tensor_expression(
        lambda n: te.compute((n, n), lambda i, j: (i == j).astype("float32"))
    )
    assert_same(eye(3), np.eye(3), "float32")


def test_it_is_traced_once_for_each_signature_and_replayed(capsys):
    traces = []

    @jt.tensor_expression
    def scaled(x, factor):
        traces.append(factor)
        return te.compute(x.shape, lambda i: x[i] * factor)

    x = jt.array([1, 2])
    assert [str(scaled(x, n).dtype) for n in (2, 2.0, 2)] == ["int32", "float32", "int32"]
    assert len(traces) == 2

    @jt.jit
    def step(x, w):
        print("built")
        return jt.grad(convolve(x, w), w)

    w = sample(4, 3, 3)
    for seed in range(5):
        x = sample(2, 3, 9, seed=seed)
        padded = np.pad(x.sum(0), [(0, 0), (1, 1)])
        expected = np.stack([padded[:, t : t + 9].sum(1) for t in range(3)], 1)
        assert_close(step(jt.array(x), jt.array(w)), np.broadcast_to(expected, w.shape))
    assert capsys.readouterr().out.count("built") < 4


def _scan(x):
    state = te.placeholder((4, 3))
    first = te.compute((1, 3), lambda _, j: x[0, j])
    return te.scan(first, te.compute((4, 3), lambda t, j: state[t - 1, j] + x[t, j]), state)


def _row_sum(x, reducer=te.sum, stop=lambda i: 3):
    def element(i):
        k = te.reduce_axis((0, stop(i)), "k")
        return reducer(x[i, k], axis=k)

    return te.compute((4,), element)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: topi.cumsum(x, 0), "te.extern"),
        (_scan, "te.scan"),
        (lambda x: topi.argmax(x, 1), "several values.*jt.argmax"),
        (lambda x: _row_sum(x, te.comm_reducer(lambda a, b: a + b * b, lambda t: 0.0)), "reducer"),
        (lambda x: _row_sum(x, stop=lambda i: i), "'k', whose bounds are not numbers"),
        (lambda x: topi.add(x, te.placeholder((3,), name="bias")), "'bias' .* not an argument"),
        (lambda x: te.compute((4,), lambda i: x[i, 0] * te.var("s", "float32")), "variable 's'"),
        (lambda x: te.compute((4,), lambda i: te.popcount(i + 1)), "popcount"),
        (lambda x: x[0, 0], "must return te.compute's tensor"),
    ],
)
def test_what_has_no_translation_is_named(function, cause):
    with pytest.raises(CustomOpError, match=cause):
        jt.tensor_expression(function)(jt.ones((4, 3)))


def test_an_argument_must_be_hashable():
    with pytest.raises(DTypeError, match="not a dict"):
        convolve(jt.ones((1, 1, 3)), jt.ones((1, 1, 3)), {})


@jt.tensor_expression
def scaled_as_set(a, settings):
    return te.compute(a.shape, lambda i: a[i] * settings.scale)


def test_a_changed_attribute_of_an_argument_is_noticed():
    layer, x = jt.nn.Module(), jt.array([3.0])
    for scale in (1.0, 2.0, 1.0):
        layer.scale = scale
        assert scaled_as_set(x, layer).item() == 3 * scale


@pytest.mark.parametrize(
    "settings",
    [namedtuple("Settings", "scale"), make_dataclass("Settings", ["scale"], frozen=True)],
)
def test_equal_settings_of_another_type_are_another_program(settings):
    x = jt.array([2**24 + 1])
    assert [scaled_as_set(x, settings(one)).item() for one in (1.0, 1)] == [2**24, 2**24 + 1]
