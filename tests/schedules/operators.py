"""Each elementwise operator on awkward values, with answers from NumPy and Python's integers."""

import math
import operator

import numpy as np
import torch

from jtvm.graph import elementwise as ew
from jtvm.ir.dtypes import DTYPES, FLOATS, HALVES, NUMPY
from jtvm.var import node_of, wrap

# Counter, key and result of Philox 2x32 with ten rounds, from Random123's known-answer tests.
# The first word of a pair is the low half.
PHILOX_VECTORS = np.array(
    [
        (0x00000000_00000000, 0x00000000, 0x6CD10DF2_FF1DAE59),
        (0xFFFFFFFF_FFFFFFFF, 0xFFFFFFFF, 0xAB4FD7AD_2C3F628B),
        (0x85A308D3_243F6A88, 0x13198A2E, 0xF62A4C12_DD7CE038),
    ],
    "uint64",
)

_EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
_ROUNDED = {"exp", "log", "sigmoid", "erf", "pow"}
_ROUNDED |= {f"{a}{f}{h}" for a in ("", "a") for f in ("sin", "cos", "tan") for h in ("", "h")}
# NumPy's own builds disagree on the zero that wins a tie, and users get `//` as an integer.
_EITHER_ZERO = {"maximum", "minimum", "relu", "floor_divide"}

_ON_FLOATS = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: torch.erf(torch.tensor(x)).numpy(),
    "round": lambda x: np.copysign(np.floor(abs(x)) + (abs(x) % 1 >= 0.5), x),
    "relu": lambda x: np.maximum(x, 0),
}


def _integer_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) * (abs(a) == 1)


_ON_INTEGERS = {
    "relu": lambda a: max(a, 0),
    "pow": _integer_power,
    "floor_divide": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "right_shift": lambda a, b: operator.rshift(a, b if 0 <= b < 64 else 64),
}


def special_values(dtype):
    if dtype == "bool":
        return np.array([False, True, True, False, True])
    if dtype in FLOATS:
        limits = torch.finfo(getattr(torch, dtype))
        sizes = [0.0, 0.3, 0.5, 1, 2.5, 3, 7.75, 200.5, 3e9, 2.0**63, math.inf]
        sizes += [0.5 - limits.eps / 4, limits.tiny / 4, limits.max]
        with np.errstate(over="ignore"):
            return np.array([math.nan, *sizes, *(-size for size in sizes)], NUMPY[dtype])
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 100, -1, -2, -7, limits.bits - 1, limits.bits, limits.bits + 1]
    values += [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 3]
    return _wrapped(values, dtype)


def all_pairs(dtype):
    """Two square arrays. Their odd size leaves a tail after any number of vectors."""
    return [grid.copy() for grid in np.meshgrid(special_values(dtype), special_values(dtype))]


def _wrapped(numbers, dtype):
    return np.array([n % 2**64 for n in numbers], "uint64").astype(dtype)


def every_operator(a, b):
    """By name, all that the graph can apply to Vars of this dtype, with no promotion."""
    x, y = node_of(a), node_of(b)
    nodes = {name: ew.unary(name, x) for name, op in ew.UNARY.items() if x.dtype in op.takes}
    nodes |= {name: ew.binary(name, x, y) for name, op in ew.BINARY.items() if x.dtype in op.takes}
    nodes |= {dtype: ew.cast(x, dtype) for dtype in sorted(DTYPES - {x.dtype})}
    nodes["select"] = ew.select(ew.binary("greater", x, y), y, x)
    return {name: wrap(node) for name, node in nodes.items()}


def _truncated(x, dtype):
    """As x86 converts: what the register cannot hold becomes its lowest value."""
    limit = 2**63 if dtype in ("int64", "uint32", "uint64") else 2**31
    return int(x) if -limit <= x < limit * (2 if dtype == "uint64" else 1) else -limit


def _expected(name, a, b):
    dtype, operands = a.dtype.name, (a, b) if name in ew.BINARY else (a,)
    if name == "select":
        return np.where(a > b, b, a)
    if name in DTYPES and dtype in FLOATS and name not in FLOATS | {"bool"}:
        return _wrapped([_truncated(x, name) for x in a.astype("float64").tolist()], name)
    if name in DTYPES:
        return (a.astype("float32") if dtype in HALVES else a).astype(NUMPY[name])
    if dtype in FLOATS:
        working = "float64" if name in _ROUNDED or dtype == "float64" else "float32"
        function = _ON_FLOATS.get(name) or getattr(np, name)
        result = function(*(x.astype(working) for x in operands))
        return result if result.dtype == bool else result.astype(a.dtype)
    if name in _ON_INTEGERS:
        return _wrapped(map(_ON_INTEGERS[name], *(x.tolist() for x in operands)), dtype)
    return getattr(np, name)(*operands)


def _agrees(name, got, want):
    dtype = want.dtype.name
    if dtype not in FLOATS:
        return got == want
    got, want = got.astype("float64"), want.astype("float64")
    if name in _ROUNDED:
        smallest = torch.finfo(getattr(torch, dtype)).tiny
        tolerance = _EPSILON[dtype] * (1 if dtype in HALVES else 4)
        return np.isclose(got, want, tolerance, smallest, equal_nan=True)
    same_sign = (np.signbit(got) == np.signbit(want)) | (name in _EITHER_ZERO)
    return ((got == want) & same_sign) | (np.isnan(got) & np.isnan(want))


def assert_all_right(results, a, b):
    """`results` holds an array for each name of `every_operator`."""
    a, b, mistakes = a.ravel(), b.ravel(), []
    with np.errstate(all="ignore"):
        for name, result in results.items():
            got, want = result.ravel(), _expected(name, a, b)
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            wrong = np.flatnonzero(~_agrees(name, got, want))[:3]
            mistakes += [f"{name}({a[n]}, {b[n]}) is {want[n]}, not {got[n]}" for n in wrong]
    assert not mistakes, "\n".join(mistakes)
