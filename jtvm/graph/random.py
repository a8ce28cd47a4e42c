"""Random tensors, composed of the Philox operator on each element's place in a stream.

A stream is a node of two uint64: a key and a position. Values depend on nothing else, so they fuse,
can be recomputed, and do not change with the number of threads or the order of syncs.
"""

from __future__ import annotations

import math

from jtvm.errors import DTypeError
from jtvm.graph import elementwise as ew
from jtvm.graph.indexing import band, reindex
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, reshape
from jtvm.graph.sources import constant, index, literal_like
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape

STREAM_SHAPE = (2,)
_SIGNIFICAND_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def bits(stream: Node, skip: int, shape: Shape) -> Node:
    """uint64 values, from the draws that follow the first `skip` of the stream."""
    key, position = (reindex(stream, band(STREAM_SHAPE, 0, n, 1)) for n in range(2))
    start = ew.add(position, constant(skip, (1,), "uint64"))
    flat = (math.prod(shape),)
    counter = ew.add(index(expr.axis(0, flat[0]), flat, "uint64"), broadcast(start, flat, (0,)))
    return reshape(Node(ew.PHILOX, (counter, broadcast(key, flat, (0,))), flat, "uint64"), shape)


def _fraction(random_bits: Node, count: int, dtype: str) -> Node:
    """The top `count` bits as a number in [0, 1)."""
    top = ew.binary("right_shift", random_bits, literal_like(64 - count, random_bits))
    signed = ew.cast(top, "int32" if count < 32 else "int64")
    return ew.scale(ew.cast(signed, dtype), 2.0**-count)


def _working_dtype(dtype: str) -> str:
    if dtype not in _SIGNIFICAND_BITS:
        raise DTypeError(f"random numbers have a float dtype, not {dtype}")
    return "float64" if dtype == "float64" else "float32"


def uniform(random_bits: Node, dtype: str) -> Node:
    """Uniform on [0, 1). It takes no more bits than `dtype` holds, so that none rounds to 1."""
    working = _working_dtype(dtype)
    return ew.cast(_fraction(random_bits, _SIGNIFICAND_BITS[dtype], working), dtype)


def normal(random_bits: Node, dtype: str) -> Node:
    """Standard normal, by the Box-Muller transform of the two halves of each draw."""
    working = _working_dtype(dtype)
    count = min(_SIGNIFICAND_BITS[working], 32)
    low_half = ew.binary("left_shift", random_bits, literal_like(32, random_bits))
    first, second = (_fraction(half, count, working) for half in (random_bits, low_half))
    radius = ew.unary("sqrt", ew.scale(ew.unary("log", ew.one_minus(first)), -2))
    return ew.cast(ew.mul(radius, ew.unary("cos", ew.scale(second, math.tau))), dtype)
