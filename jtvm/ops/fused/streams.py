"""Random numbers from a stream that a layer owns, which leave the process's stream alone."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from jtvm.graph import elementwise as ew
from jtvm.graph import random
from jtvm.graph.node import Node
from jtvm.graph.sources import constant, index
from jtvm.ir import expr
from jtvm.runtime.random_state import random_state, stretch_for_own_samples
from jtvm.var import Var, node_of, wrap
from jtvm.var.arguments import integer
from jtvm.var.handle import wrap_on
from jtvm.var.operands import placement_of


def _pair(key: int, position: int) -> Node:
    shape = random.STREAM_SHAPE
    is_key = ew.compare("equal", index(expr.axis(0, shape[0]), shape, "int32"), 0)
    return ew.select(is_key, constant(key, shape, "int64"), constant(position, shape, "int64"))


def seeded_stream(seed: int, beside: Var | None = None) -> Var:
    """A key and a position, as int64, which every file format has."""
    text = str(integer(seed, "a seed")).encode()
    digest = hashlib.blake2b(text, digest_size=11, person=b"layer").digest()
    node = _pair(int.from_bytes(digest[:4]), int.from_bytes(digest[4:]))
    return wrap_on(placement_of(beside), node)


def draw_uniform(shape: Sequence[int], beside: Var, stream: Var | None) -> Var:
    """float32 on [0, 1), from the process's stream, or from `stream`, which moves on.

    It is for masks, so ranks get different numbers.
    """
    sizes = tuple(shape)
    if stream is None:
        bits = random_state.draw(sizes, is_for_own_samples=True)
        return wrap_on(placement_of(beside), random.uniform(bits, "float32"))
    before, (skip, length) = node_of(stream), stretch_for_own_samples(sizes)
    stream.update(wrap(ew.add(before, _pair(0, length))))
    return wrap(random.uniform(random.bits(ew.cast(before, "uint64"), skip, sizes), "float32"))
