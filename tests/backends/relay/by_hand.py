"""Convolutions as a program would spell them in meta-operators, and PyTorch's answers."""

import itertools

import numpy as np
import torch

import jtvm as jt
from jtvm.testing import find_log_with_re

# Where each axis of a format stands in NCHW or OIHW.
AXES = {"abcd": (0, 1, 2, 3), "acdb": (0, 2, 3, 1), "oihw": (0, 1, 2, 3), "hwio": (2, 3, 1, 0)}

_fresh = itertools.count()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def capture(**flags):
    """A new option makes every kernel new, so that the tuners look at it."""
    return jt.log_capture_scope(
        log_silent=1,
        log_v=0,
        log_vprefix="op.cc=100,tuner_manager=100,var_relay=100",
        compile_options={"test_relay": next(_fresh), **flags.pop("compile_options", {})},
        **flags,
    )


def library_keys(logs):
    return find_log_with_re(logs, r"Jit op key (?:not )?found: (mkl_\S+)")


def library_calls(logs):
    return sorted(key.partition("«")[0] for key in library_keys(logs))


def conv(x, w, stride=1, padding=0, dilation=1, groups=1, xformat="abcd", wformat="oihw"):
    batch, _, height, width = (x.shape[xformat.index(axis)] for axis in "abcd")
    filters, channels, down, across = (w.shape[wformat.index(axis)] for axis in "oihw")
    rows, columns = (
        (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for size, taps in ((height, down), (width, across))
    )
    terms = [batch, groups, filters // groups, channels, rows, columns, down, across]
    down, across = (f"i{n}*{stride}+i{n + 2}*{dilation}-{padding}" for n in (4, 5))
    output = f"i1*{filters // groups}+i2"
    pixels = {"a": "i0", "b": f"i1*{channels}+i3", "c": down, "d": across}
    taps = {"o": output, "i": "i3", "h": "i6", "w": "i7"}
    places = {"a": "i0", "b": output, "c": "i4", "d": "i5"}
    sizes = {"a": batch, "b": filters, "c": rows, "d": columns}
    patches = x.reindex(terms, [pixels[axis] for axis in xformat])
    if (groups, xformat, wformat) == (1, "abcd", "oihw"):
        product = patches * w.broadcast(terms, [0, 1, 4, 5])
        return product.sum([1, 3, 6, 7])
    product = patches * w.reindex(terms, [taps[axis] for axis in wformat])
    return product.reindex_reduce("add", *([of[a] for a in xformat] for of in (sizes, places)))


def conv_transpose(x, w, stride, padding):
    (batch, channels, height, width), (_, filters, down, across) = x.shape, w.shape
    terms = [batch, channels, filters, height, width, down, across]
    product = x.broadcast(terms, [2, 5, 6]) * w.broadcast(terms, [0, 3, 4])
    sides = [(n - 1) * stride + k - 2 * padding for n, k in ((height, down), (width, across))]
    pixel = [f"i3*{stride}+i5-{padding}", f"i4*{stride}+i6-{padding}"]
    return product.reindex_reduce("add", [batch, filters, *sides], ["i0", "i2", *pixel])


def torch_answers(function, x, w, **arguments):
    """A gradient for y, and then y and the gradients of x and w, in NCHW and OIHW."""
    inputs = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, w)]
    y = function(*inputs, **arguments)
    dy = normal(*y.shape, seed=1)
    y.backward(torch.tensor(dy, dtype=torch.float64))
    return dy, [y.detach().numpy(), *(tensor.grad.numpy() for tensor in inputs)]


def with_gradients(function, x, w, dy):
    inputs = [jt.array(x), jt.array(w)]
    y = function(*inputs)
    results = [y, *jt.grad((y * jt.array(dy)).sum(), inputs)]
    jt.sync(results)
    return [result.numpy() for result in results]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
