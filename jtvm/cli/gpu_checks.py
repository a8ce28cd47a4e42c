"""The small programs that `jtvm doctor` runs on a GPU, each with NumPy's answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from jtvm import nn, ops
from jtvm.errors import DeviceError
from jtvm.runtime.default_device import using_device
from jtvm.settings import flag_scope
from jtvm.var import Var

Check = Callable[[], tuple[Var, NDArray[Any]]]

# TF32 in the place of float32 is ten times as far off.
_TOLERANCE = 2e-5


def _values(*shape: int) -> NDArray[Any]:
    """In float64, but exact in float32."""
    return np.random.default_rng(shape).normal(size=shape).astype("float32").astype("float64")


def _kernel() -> tuple[Var, NDArray[Any]]:
    x = _values(5, 67)
    return (ops.array(x).exp() * 2).sum(1), (np.exp(x) * 2).sum(1)


def _matmul() -> tuple[Var, NDArray[Any]]:
    a, b = _values(17, 32), _values(32, 24)
    return ops.matmul(ops.array(a), ops.array(b)), a @ b


def _convolution() -> tuple[Var, NDArray[Any]]:
    x, w = _values(2, 4, 9, 8), _values(8, 4, 3, 3)
    expected = np.einsum("nchwrs,kcrs->nkhw", sliding_window_view(x, (3, 3), (2, 3)), w)
    return nn.conv2d(ops.array(x), ops.array(w)), expected


CHECKS: dict[str, Check] = {"kernel": _kernel, "matmul": _matmul, "convolution": _convolution}


def verdict(check: Check, device: str) -> str:
    """Raises unless the result is right."""
    with using_device(device), flag_scope(cuda_allow_tf32=0, auto_convert_64_to_32=1):
        result, expected = check()
        error = np.abs(result.numpy() - expected).max() / np.abs(expected).max()
    if not error <= _TOLERANCE:
        raise DeviceError(f"the result is wrong: its relative error is {error:.1e}")
    return f"right, with a relative error of {error:.1e}"
