"""A row of the table of operators, and how it is compared with PyTorch or NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

import jtvm as jt
from jtvm.ir.dtypes import NUMPY

SINGLE_AND_DOUBLE = ("float32", "float64")
FLOATS = (*SINGLE_AND_DOUBLE, "float16", "bfloat16")
INTEGERS = ("int32", "int64", "int8", "uint8")
NUMBERS = FLOATS + INTEGERS
EVERY_DTYPE = (*NUMBERS, "bool")

# As a share of the largest expected value.
_TOLERANCES = {"float32": 2e-5, "float64": 1e-10, "float16": 5e-3, "bfloat16": 4e-2}


@dataclass(frozen=True)
class Data:
    """An input of random values. Without a `dtype`, it takes each of the row's in turn."""

    shape: tuple
    low: float = -2
    high: float = 2
    dtype: str | None = None
    # Applied to the values, say to sort them or to make a matrix positive definite.
    shaping: Callable = np.asarray

    def values(self, dtype, rng):
        dtype = self.dtype or dtype
        if dtype == "bool":
            drawn = rng.random(self.shape) < 0.5
        elif dtype in FLOATS:
            drawn = rng.uniform(self.low, self.high, self.shape)
        else:
            low = max(int(np.ceil(self.low)), np.iinfo(dtype).min)
            drawn = rng.integers(low, max(np.ceil(self.high), low + 1), self.shape)
        return np.asarray(self.shaping(drawn)).astype(NUMPY[dtype])


def data(*shape, **settings):
    return Data(shape, **settings)


def indices(*shape, below):
    return Data(shape, 0, below, "int32")


def mask(*shape):
    return Data(shape, dtype="bool")


def unary_inputs(**settings):
    """For a function of one Var of any shape: odd, of one element, and empty."""
    return [[data(*shape, **settings)] for shape in [(3, 5, 7), (1,), (0, 3)]]


@dataclass(frozen=True)
class Row:
    """`ours` takes Vars, and `theirs` tensors of 64 bits. Each gives one result or several.

    Each list of `calls` has the arguments of one call. Those that are `Data` or arrays become Vars
    and tensors, and the rest are passed as they are. The first call and dtype always run.
    """

    name: str
    ours: Callable
    theirs: Callable
    calls: Sequence[Sequence]
    dtypes: Sequence[str] = FLOATS
    # The highest derivative to compare.
    order: int = 2
    # A factor on the tolerance.
    slack: float = 1
    # Whether half floats may give float32.
    widens: bool = False


def _listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def _tensor(array):
    if array.dtype.name in FLOATS:
        return torch.tensor(array.astype("float64"), requires_grad=True)
    return torch.tensor(array if array.dtype == bool else array.astype("int64"))


def _gradients(results, expected, variables, tensors, rng):
    """Those of a randomly weighted sum of the float results."""
    loss, total = 0, 0 * sum((tensor * tensor).sum() for tensor in tensors)
    for result, value in zip(results, expected, strict=True):
        if value.is_floating_point():
            weights = rng.integers(-4, 5, value.shape) / 4
            loss += (result * jt.array(weights, result.dtype)).sum()
            total = total + (value * torch.tensor(weights)).sum()
    with jt.flag_scope(log_silent=1):
        return jt.grad(loss, variables), torch.autograd.grad(total, tensors, create_graph=True)


def _assert_agrees(result, value, dtype, slack, may_widen, what):
    got, want = result.numpy(), value.detach().numpy()
    assert got.shape == want.shape, what
    if want.dtype.kind != "f":
        assert (got.dtype == bool, got.dtype.name in FLOATS) == (want.dtype == bool, False), what
        np.testing.assert_array_equal(got, want.astype(got.dtype), what)
        return
    is_free = dtype not in FLOATS or (may_widen and dtype not in SINGLE_AND_DOUBLE)
    assert got.dtype.name in (FLOATS if is_free else (dtype,)), what
    scale = max(np.abs(want[np.isfinite(want)]).max(initial=0), 1)
    tolerance = slack * _TOLERANCES.get(dtype, _TOLERANCES["float32"]) * scale
    np.testing.assert_allclose(got.astype("float64"), want, 0, tolerance, err_msg=what)


def check(row, call, dtype, order):
    rng = np.random.default_rng(0)
    given = [x.values(dtype, rng) if isinstance(x, Data) else x for x in call]
    ours = [jt.array(x, x.dtype.name) if isinstance(x, np.ndarray) else x for x in given]
    theirs = [_tensor(x) if isinstance(x, np.ndarray) else x for x in given]
    smooth = [n for n, x in enumerate(theirs) if torch.is_tensor(x) and x.requires_grad]
    results = _listed(row.ours(*ours))
    expected = [torch.atleast_1d(torch.as_tensor(x)) for x in _listed(row.theirs(*theirs))]
    levels = [(results, expected)]
    # A second derivative in 16 bits is mostly rounding.
    for _ in range(min(order, row.order, 2 if dtype in SINGLE_AND_DOUBLE else 1) if smooth else 0):
        targets = [ours[n] for n in smooth], [theirs[n] for n in smooth]
        levels.append(_gradients(*levels[-1], *targets, rng))
    jt.sync([result for results, _ in levels for result in results])
    for level, (results, expected) in enumerate(levels):
        for n, (result, value) in enumerate(zip(results, expected, strict=True)):
            what = f"result {n} of derivative {level}"
            # A gradient has the dtype of its input, which may be one of its own.
            may_widen = ours[smooth[n]].dtype != dtype if level else row.widens
            _assert_agrees(result, value, dtype, row.slack * 4**level, may_widen, what)
