"""The process's stream of random numbers, as state that the graph reads."""

from __future__ import annotations

import hashlib
import math

import numpy as np

from jtvm.backends.buffer import Buffer
from jtvm.backends.cpu.pool import Pool
from jtvm.backends.ranks.job import job
from jtvm.graph import random
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.ir.dtypes import Shape
from jtvm.runtime.recorder import current_recorder

# The stream is no Var, so the allocator's counters do not see it.
_pool = Pool()
# Its multiples spread evenly over 64 bits.
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_MASK_STRIDE = 2**32 + 1


def _stream_node(key: int, position: int) -> Node:
    node = Node(None, (), random.STREAM_SHAPE, "uint64")
    node.buffer = Buffer(_pool, 2, "uint64")
    node.buffer.elements()[:] = np.array([key, position % 2**64], "uint64")
    # The host reads it, so it stays there, and a GPU gets a copy for each plan.
    node.buffer.exports += 1
    return node


def stretch_for_own_samples(shape: Shape) -> tuple[int, int]:
    """How far ahead in a stream a mask starts, and how far the stream then moves on.

    Each rank reads far from the others, and all move on alike, whatever the size of their shards.
    """
    if not job.is_shared:
        return 0, math.prod(shape)
    return (job.rank + 1) * _GOLDEN_RATIO % 2**64, _MASK_STRIDE


class RandomState:
    """A stored stream node, and the number of draws that were taken from it since."""

    def __init__(self) -> None:
        self.seedings = 0
        self.set_seed(job.first_seed)

    def set_seed(self, seed: int) -> None:
        # Philox's key has 32 bits. Hashing the seed into the position too keeps all seeds apart.
        digest = hashlib.blake2b(str(seed).encode(), digest_size=12).digest()
        self.restore(seed, int.from_bytes(digest[:4]), int.from_bytes(digest[4:]))

    def restore(self, seed: int, key: int, position: int) -> None:
        with lock:
            self.seed, self.seedings = seed, self.seedings + 1
            self.stream = _stream_node(key, position)
            self.draws = 0

    def draw(self, shape: Shape, is_for_own_samples: bool = False) -> Node:
        """Fresh random bits for `graph.random.uniform` or `normal`. Their values are now fixed."""
        skip, length = (
            stretch_for_own_samples(shape) if is_for_own_samples else (0, math.prod(shape))
        )
        with lock:
            bits = random.bits(self.stream, (self.draws + skip) % 2**64, shape)
            self.draws += length
        return bits

    def fold_draws(self) -> None:
        """Advance the stream on the host, so that the next draws have the same arguments."""
        if self.draws:
            with lock:
                self.stream, self.draws = self._node_ahead(0), 0
            if recorder := current_recorder():
                recorder.note_stream(self.stream.buffer)

    def ahead(self, draws: int) -> Buffer:
        """The stream as it will be after so many more draws."""
        buffer: Buffer = self._node_ahead(draws).buffer
        return buffer

    def _node_ahead(self, draws: int) -> Node:
        key, position = self.stream.buffer.elements().tolist()
        return _stream_node(key, position + self.draws + draws)


random_state = RandomState()
