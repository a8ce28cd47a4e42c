"""Sums of products over labelled axes, as broadcast, multiply and sum of two operands at a time."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache, reduce
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from jtvm.errors import ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph import indexing, shapes
from jtvm.graph.autodiff import alias
from jtvm.graph.node import Node
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ops.mixed_precision import lowered
from jtvm.ops.products import WORKING_DTYPES
from jtvm.settings import flags
from jtvm.var.arguments import checked_shape
from jtvm.var.promotion import common_dtype, total_dtype

Labels = tuple[Hashable, ...]
Sizes = Mapping[Hashable, int]

# Up to here every order of the products is tried, and from here on a greedy one is taken.
_MOST_OPERANDS_SEARCHED = 5


class _Factor(NamedTuple):
    """A node with one axis for each label. With no label it has the shape [1]."""

    node: Node
    labels: Labels


def _shape_of(labels: Labels, sizes: Sizes) -> Shape:
    return tuple(sizes[label] for label in labels) or (1,)


def _sizes_of(name: str, nodes: Sequence[Node], inputs: Sequence[Labels]) -> Sizes:
    """An axis of size one stretches to the size that its label has in other operands."""
    sizes: dict[Hashable, int] = {}
    for node, labels in zip(nodes, inputs, strict=True):
        own: dict[Hashable, int] = {}
        for label, extent in zip(labels, node.shape, strict=False):
            known = sizes.get(label, 1)
            if own.setdefault(label, extent) != extent or not (known == 1 or extent in (1, known)):
                listed = ", ".join(str(list(node.shape)) for node in nodes)
                axis = repr(label) if isinstance(label, str) else "an axis under '...'"
                raise ShapeError(f"{name}: {axis} has the sizes {known} and {extent} in {listed}")
            sizes[label] = known if extent == 1 else extent
    return sizes


@lru_cache(OP_CACHE_SIZE)
def _diagonals(source: Shape, labels: Labels, kept: Labels, shape: Shape) -> indexing.IndexMap:
    axes = dict(zip(kept, expr.axes_of(shape), strict=False))
    return indexing.index_map(shape, source, tuple(axes.get(label, expr.ZERO) for label in labels))


def _factor(node: Node, labels: Labels, sizes: Sizes) -> _Factor:
    """Without its axes of size one, and with the diagonal of those that share a label."""
    long = [label for label, extent in zip(labels, node.shape, strict=False) if extent != 1]
    kept = tuple(dict.fromkeys(long))
    shape = _shape_of(kept, sizes)
    if len(kept) < len(long):
        node = indexing.reindex(node, _diagonals(node.shape, labels, kept, shape))
    return _Factor(node if node.shape == shape else shapes.reshape(node, shape), kept)


def _spread(factor: _Factor, space: Labels, sizes: Sizes) -> Node:
    node, labels = factor
    order = tuple(labels.index(label) for label in space if label in labels)
    if order != tuple(range(len(order))):
        node = indexing.permute(node, order)
    repeats = tuple(n for n, label in enumerate(space) if label not in labels)
    return shapes.broadcast(node, _shape_of(space, sizes), repeats) if repeats else node


def _summed(factors: Sequence[_Factor], needed: Labels, sizes: Sizes) -> _Factor:
    """The product of the factors, summed over every label that is not needed."""
    present = dict.fromkeys(label for factor in factors for label in factor.labels)
    kept = tuple(label for label in needed if label in present)
    space = (*kept, *(label for label in present if label not in kept))
    if len(factors) == 1 and kept == space:
        return factors[0]
    dtype = factors[0].node.dtype
    working = WORKING_DTYPES.get(dtype, dtype)
    widened = (_Factor(ew.cast(node, working), labels) for node, labels in factors)
    result = reduce(ew.mul, (_spread(factor, space, sizes) for factor in widened))
    if axes := tuple(range(len(kept), len(space))):
        result = shapes.reduce("add", result, axes, _shape_of(kept, sizes))
    return _Factor(ew.cast(result, dtype), kept)


@lru_cache(OP_CACHE_SIZE)
def _order_of_products(
    operands: tuple[tuple[Labels, Shape], ...], output: Labels
) -> list[tuple[int, ...]]:
    """NumPy's path: the positions of the operands to take out. Their product goes to the end."""
    letters: dict[Hashable, str] = {}
    for labels, _ in operands:
        for label in labels:
            letters.setdefault(label, ascii_letters[len(letters) % len(ascii_letters)])
    if len(operands) < 3 or len(letters) > len(ascii_letters):
        return [(0, len(operands) - n) for n in range(1, len(operands))]
    terms = ",".join("".join(letters[label] for label in labels) for labels, _ in operands)
    equation = f"{terms}->{''.join(letters.get(label, '') for label in output)}"
    stand_ins = [
        np.broadcast_to(False, [max(extent, 1) for extent in shape[: len(labels)]])
        for labels, shape in operands
    ]
    search = "optimal" if len(operands) <= _MOST_OPERANDS_SEARCHED else "greedy"
    with_any_memory: Any = (search, 2**62)
    path: list[Any] = np.einsum_path(equation, *stand_ins, optimize=with_any_memory)[0]
    return path[1:]


def _needed(output: Labels, others: Sequence[_Factor]) -> Labels:
    return tuple(dict.fromkeys([*output, *(label for other in others for label in other.labels)]))


def contract(name: str, nodes: Sequence[Node], inputs: Sequence[Labels], output: Labels) -> Node:
    """The nodes' product, summed over the labels that `output` lacks, in their common dtype."""
    sizes = _sizes_of(name, nodes, inputs)
    if flags.amp_reg and len(nodes) > 1 and len(output) < len(sizes):
        nodes = lowered(*nodes)
    dtype = common_dtype(*(node.dtype for node in nodes))
    if len(nodes) == 1 and len(output) < len(sizes):
        dtype = total_dtype(
            dtype, math.prod(n for label, n in sizes.items() if label not in output)
        )
    factors = [
        _factor(ew.cast(node, dtype), labels, sizes)
        for node, labels in zip(nodes, inputs, strict=True)
    ]
    # An axis that one operand has to itself is summed before any product.
    factors = [
        _summed([factor], _needed(output, factors[:n] + factors[n + 1 :]), sizes)
        for n, factor in enumerate(factors)
    ]
    for step in _order_of_products(tuple((f.labels, f.node.shape) for f in factors), output):
        product, *taken = (factors[n] for n in step)
        factors = [factor for n, factor in enumerate(factors) if n not in step]
        for n, factor in enumerate(taken, 1):
            product = _summed([product, factor], _needed(output, factors + taken[n:]), sizes)
        factors.append(product)
    (last,) = factors
    result = _spread(last, tuple(label for label in output if label in last.labels), sizes)
    shape = checked_shape(name, _shape_of(output, sizes))
    if result.shape != shape:
        return shapes.reshape(result, shape)
    return alias(result) if result in nodes else result
