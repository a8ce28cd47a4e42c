"""Random choices: coins, categories and permutations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, IntegerOverflowError, ShapeError
from jtvm.graph import along
from jtvm.graph import elementwise as ew
from jtvm.graph.indexing import required
from jtvm.ir.dtypes import FLOATS
from jtvm.ops.gradients import no_grad
from jtvm.ops.sampling import rand, rand_like
from jtvm.ops.searching import insertion_points
from jtvm.runtime.default_device import placement_for
from jtvm.runtime.devices import DeviceLike
from jtvm.runtime.random_state import random_state
from jtvm.var.arguments import as_shape, integer
from jtvm.var.handle import wrap, wrap_on
from jtvm.var.operands import Operand, as_var, fits, placement_of
from jtvm.var.promotion import DTypeLike, dtype_name, index_dtype, working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var


def bernoulli(input: Operand) -> Var:
    """1 with each element's probability, and otherwise 0, in the dtype of `input`."""
    chances = as_var(input)
    wide = working_float(chances._node.dtype)
    return (rand_like(chances, wide) < chances.cast(wide)).cast(chances.dtype)


def randperm(n: int, dtype: DTypeLike = "int32", device: DeviceLike = None) -> Var:
    """The integers below `n`, in a random order."""
    (count,), name = as_shape("randperm", integer(n, "randperm: n")), dtype_name(dtype)
    if name not in FLOATS and count and not fits(count - 1, name):
        raise IntegerOverflowError(f"randperm: {count - 1} does not fit {name}")
    # With 64 bits in a key, ties are too rare to favour any order.
    order = along.argsort(random_state.draw((count,)), 0, False, index_dtype(count))
    return wrap_on(placement_for(device), ew.cast(order, name))


def multinomial(weights: Operand, num_samples: int, replacement: bool = False) -> Var:
    """`num_samples` indices into each row of the last axis, drawn in proportion to its weights.

    Without `replacement` none repeats, and those of weight zero come only when no other is left.
    """
    given, count = as_var(weights), integer(num_samples, "multinomial: num_samples")
    categories = given.shape[-1]
    if count < 0:
        raise ArgumentError(f"multinomial: num_samples must not be negative, but is {count}")
    if categories == 0 or (count > categories and not replacement):
        raise ShapeError(
            f"multinomial cannot draw {count} of {categories} categories"
            + ("" if replacement else " without replacement")
        )
    with no_grad():
        # The 24 bits of a float32 draw would misjudge the rare words of a large vocabulary.
        wide = given.float64()
        running = wide.cumsum(-1)
        totals = running[..., -1:]
        if replacement or count == 1:
            draws = rand([*given.shape[:-1], count], "float64", device=placement_of(given))
            indices = insertion_points(running._node, (draws * totals)._node, is_right=True)
        else:
            # Each waits for an exponential time, with its weight as the rate. The first ones win.
            indices = (wide / -rand_like(wide).log()).topk(count)[1]._node
        is_valid = (wide >= 0).all() & ((totals > 0) & totals.isfinite()).all()
    problem = "multinomial: the weights must be finite and not negative, and no row all zeros"
    return wrap(required(indices, is_valid._node, problem))
