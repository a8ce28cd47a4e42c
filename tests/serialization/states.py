"""The state of the frozen samples, and a strict comparison of states."""

import math
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import jtvm as jt
from jtvm.ir.dtypes import DTYPES, NUMPY, value_range


def extremes(dtype):
    return np.array([value_range(dtype), (0, 1)], NUMPY[dtype])


def version_1_state():
    """Never change it: formats/1.safetensors was saved from it."""
    shared = jt.array([1.5, -0.0, math.nan]).name("tied")
    return {
        "vars": {dtype: jt.array64(extremes(dtype)) for dtype in sorted(DTYPES)},
        "shared": [shared, (shared,)],
        "marks": [jt.array([2.0]), jt.array([1.0, 2.0]).stop_grad(), jt.array(np.zeros((0, 3)))],
        "arrays": [
            np.arange(6).reshape(2, 3).T,
            np.array(0.1),
            np.array(["cat", "größe"]),
            np.array([1 + 2j]),
            np.float32(0.1),
            np.float64(0.1),
            np.bool_(True),
        ],
        "plain": [None, True, 3, -(2**70), 0.1, 1.0, -0.0, math.inf, math.nan, 1 - 2j, "é\n"],
        "bytes": [b"\0\xff", b""],
        "keys": {1: "int", "1": "str", (1, "a"): "tuple", None: "none", 2.5: "float"},
        "containers": [(), [], {}, {1, 2}, frozenset("a"), OrderedDict(b=1, a=2)],
        "others": [jt.float16, jt.NanoVector(2, 3), Path("a/b"), SimpleNamespace(lr=0.1)],
        "a.b": np.ones(1, "int8"),
        "a": {"b": np.zeros(1, "int8"), "type": "var"},
        "__metadata__": np.ones(2, "uint8"),
    }


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, jt.Var):
        assert (actual.name(), actual.requires_grad) == (expected.name(), expected.requires_grad)
        assert actual._is_scalar == expected._is_scalar
        assert_same(actual.numpy(), expected.numpy())
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
        assert actual.flags.writeable
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert repr(actual) == repr(expected)
