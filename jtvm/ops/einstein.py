"""`einsum`: the labels that an equation gives to the axes of its operands and of its result."""

from __future__ import annotations

import re
from collections import Counter
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph.sources import OP_CACHE_SIZE
from jtvm.ir.dtypes import Shape
from jtvm.ops.contracting import Labels, contract
from jtvm.var.handle import Handle, wrap
from jtvm.var.operands import as_node

if TYPE_CHECKING:
    from jtvm.var.variable import Var

MAX_LENGTH = 4096
# Ordering the products takes up to the cube of their number.
MAX_OPERANDS = 128

_TERM = re.compile(r"([a-zA-Z]*+)(\.\.\.)?([a-zA-Z]*)")


def _parts(term: str) -> tuple[str, bool, str]:
    """The letters before the ellipsis, whether there is one, and the letters after it."""
    found = _TERM.fullmatch(term)
    if found is None:
        raise ArgumentError(f"einsum: {term!r} is not letters with at most one '...' among them")
    return found[1], bool(found[2]), found[3]


def _input_labels(term: str, shape: Shape) -> Labels:
    """The axes under an ellipsis are numbered from the last, which is how they broadcast."""
    before, has_ellipsis, after = _parts(term)
    unnamed = len(shape) - len(before + after)
    # One number has the shape [1], and needs no letter.
    if not term and shape == (1,):
        return ()
    if unnamed < 0 or (unnamed and not has_ellipsis):
        raise ShapeError(f"einsum: {term!r} does not name the axes of shape {list(shape)}")
    return (*before, *range(-unnamed, 0), *after)


@lru_cache(OP_CACHE_SIZE)
def _parsed(equation: str, shapes: tuple[Shape, ...]) -> tuple[list[Labels], Labels]:
    if len(equation) > MAX_LENGTH:
        raise ArgumentError(f"einsum: the equation is longer than {MAX_LENGTH} characters")
    if len(shapes) > MAX_OPERANDS:
        raise ArgumentError(f"einsum takes up to {MAX_OPERANDS} operands, not {len(shapes)}")
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise ArgumentError(f"einsum: {equation!r} takes {len(terms)} operands, not {len(shapes)}")
    inputs = [_input_labels(term, shape) for term, shape in zip(terms, shapes, strict=True)]
    counts = Counter(label for labels in inputs for label in labels)
    unnamed = sorted(label for label in counts if isinstance(label, int))
    if not arrow:
        single = (label for label, count in counts.items() if isinstance(label, str) and count == 1)
        return inputs, (*unnamed, *sorted(single))
    before, has_ellipsis, after = _parts(right)
    for letter, count in Counter(before + after).items():
        if count > 1 or letter not in counts:
            fault = "there twice" if count > 1 else "in no operand"
            raise ArgumentError(f"einsum: {letter!r} in the result of {equation!r} is {fault}")
    return inputs, (*before, *(unnamed if has_ellipsis else ()), *after)


def einsum(string: str, *operands: Any) -> Var:
    """The sum of products that an equation like `"bij,bjk->bik"` spells, by PyTorch's rules."""
    if not isinstance(string, str):
        raise DTypeError(f"einsum takes its equation first, not a {type(string).__name__}")
    first = operands[0] if len(operands) == 1 else None
    if isinstance(first, list | tuple) and any(isinstance(item, Handle) for item in first):
        operands = tuple(first)
    nodes = [as_node(operand) for operand in operands]
    inputs, output = _parsed(string, tuple(node.shape for node in nodes))
    return wrap(contract("einsum", nodes, inputs, output), not output)
