"""Random Vars. Their values are fixed when they are made, whenever they are computed."""

from __future__ import annotations

import random as python_random
from typing import TYPE_CHECKING, Any

import numpy as np

from jtvm.backends.ranks.job import job
from jtvm.errors import ArgumentError, DTypeError, IntegerOverflowError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph import random as distributions
from jtvm.graph.node import Node
from jtvm.graph.sources import constant
from jtvm.ir.dtypes import FLOATS, Shape
from jtvm.ops.creation import placement_like, shape_and_dtype, shape_and_dtype_of
from jtvm.ops.moving import moved_node
from jtvm.runtime.default_device import placement_for
from jtvm.runtime.devices import DeviceLike
from jtvm.runtime.random_state import random_state
from jtvm.var.arguments import Ints, as_shape, broadcast_shapes, integer
from jtvm.var.handle import wrap, wrap_on
from jtvm.var.operands import Operand, conform, fits, operands_of
from jtvm.var.promotion import DTypeLike, dtype_name, float_for

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_DISTRIBUTIONS = {"uniform": distributions.uniform, "normal": distributions.normal}


def set_seed(seed: int) -> None:
    """Restart jtvm's random numbers, so that a run can be repeated."""
    random_state.set_seed(integer(seed, "a seed"))


def get_seed() -> int:
    """The seed of jtvm's random numbers."""
    return random_state.seed


def set_global_seed(seed: int, different_seed_for_mpi: bool = False) -> None:
    """Seed jtvm's, NumPy's and Python's global generators.

    With `different_seed_for_mpi`, each rank adds its number to the seed.
    """
    set_seed(integer(seed, "a seed") + (job.rank if different_seed_for_mpi else 0))
    np.random.seed(get_seed() % 2**32)  # noqa: NPY002  # the global generator is the point
    python_random.seed(get_seed())


def _sample(kind: str, shape: Shape, dtype: str) -> Node:
    if kind not in _DISTRIBUTIONS:
        raise ArgumentError(f'random: the type is "uniform" or "normal", not {kind!r}')
    if dtype not in FLOATS:
        raise DTypeError(f"{kind} random numbers are floats, not {dtype}; see randint")
    return _DISTRIBUTIONS[kind](random_state.draw(shape), dtype)


def random(
    shape: Ints, dtype: DTypeLike = "float32", type: str = "uniform", device: DeviceLike = None
) -> Var:
    """Uniform on [0, 1), or standard normal."""
    return wrap_on(
        placement_for(device), _sample(type, as_shape("random", shape), dtype_name(dtype))
    )


def rand(
    *shape: Any, dtype: DTypeLike = None, requires_grad: bool = True, device: DeviceLike = None
) -> Var:
    """Uniform on [0, 1)."""
    values = wrap_on(
        placement_for(device), _sample("uniform", *shape_and_dtype("rand", shape, dtype))
    )
    return values if requires_grad else values.stop_grad()


def randn(
    *shape: Any, dtype: DTypeLike = None, requires_grad: bool = True, device: DeviceLike = None
) -> Var:
    """Standard normal."""
    values = wrap_on(
        placement_for(device), _sample("normal", *shape_and_dtype("randn", shape, dtype))
    )
    return values if requires_grad else values.stop_grad()


def _sample_like(kind: str, x: Operand, dtype: DTypeLike, device: DeviceLike) -> Var:
    shape, name = shape_and_dtype_of(x, dtype)
    name = float_for(name) if dtype is None else name
    return wrap_on(placement_like(x, device), _sample(kind, shape, name))


def rand_like(x: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """Uniform numbers from 0 to below 1, in the shape of `x`."""
    return _sample_like("uniform", x, dtype, device)


def randn_like(x: Operand, dtype: DTypeLike = None, device: DeviceLike = None) -> Var:
    """Standard normal numbers, in the shape of `x`."""
    return _sample_like("normal", x, dtype, device)


def normal(
    mean: Operand,
    std: Operand,
    size: Ints | None = None,
    dtype: DTypeLike = "float32",
    device: DeviceLike = None,
) -> Var:
    """Normal with that mean and deviation, which give the shape if `size` does not."""
    (center, spread), own, _ = operands_of("normal", mean, std)
    shape, name = own if size is None else as_shape("normal", size), dtype_name(dtype)
    if broadcast_shapes("normal", own, shape) != shape:
        raise ShapeError(f"normal: mean and std of shape {list(own)} exceed size {list(shape)}")
    if not isinstance(spread, Node) and not spread >= 0:
        raise ArgumentError(f"normal: std must not be negative, but is {spread}")
    noise = ew.mul(_sample("normal", shape, name), conform(spread, shape, name))
    values = ew.add(noise, conform(center, shape, name))
    return wrap(values if device is None else moved_node(values, placement_for(device)))


def randint(
    low: int,
    high: Ints | None = None,
    shape: Ints = (1,),
    dtype: DTypeLike = "int32",
    device: DeviceLike = None,
    *,
    size: Ints | None = None,
) -> Var:
    """Integers from `low` up to but without `high`. `randint(n)` starts at zero.

    `size=` and `randint(n, shape)` are PyTorch's.
    """
    if size is not None:
        shape = size
    elif isinstance(high, tuple | list) and shape == (1,):
        return randint(low, None, high, dtype, device)
    bounds = (0, low) if high is None else (low, high)
    low, high = (integer(bound, "randint: a bound") for bound in bounds)
    name, sizes = dtype_name(dtype), as_shape("randint", shape)
    if low >= high:
        raise ArgumentError(f"randint: there is no integer from {low} up to {high}")
    whole = "int64" if name in FLOATS else name
    if not (fits(low, whole) and fits(high - 1, whole)):
        raise IntegerOverflowError(f"randint: {low} up to {high} does not fit {whole}")
    # Unsigned arithmetic wraps, and the cast undoes that for a negative `low`.
    draws = random_state.draw(sizes)
    if high - low < 2**64:
        draws = ew.binary("mod", draws, constant(high - low, sizes, "uint64"))
    shifted = ew.add(draws, constant(low % 2**64, sizes, "uint64"))
    return wrap_on(placement_for(device), ew.cast(ew.cast(shifted, whole), name))


def randint_like(x: Operand, low: int, high: int | None = None, device: DeviceLike = None) -> Var:
    """`randint` in the shape of `x`."""
    return randint(low, high, *shape_and_dtype_of(x, None), placement_like(x, device))
