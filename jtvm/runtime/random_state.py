"""The process's stream of random numbers, as state that the graph reads."""

from __future__ import annotations

import hashlib
import math
import secrets

import numpy as np

from jtvm.backends.buffer import Buffer
from jtvm.backends.cpu.pool import Pool
from jtvm.graph import random
from jtvm.graph.liveness import lock
from jtvm.graph.node import Node
from jtvm.ir.dtypes import Shape
from jtvm.runtime.recorder import current_recorder

# The stream is no Var, so the allocator's counters do not see it.
_pool = Pool()


def _stream_node(key: int, position: int) -> Node:
    node = Node(None, (), random.STREAM_SHAPE, "uint64")
    node.buffer = Buffer(_pool, 2, "uint64")
    node.buffer.elements()[:] = np.array([key, position % 2**64], "uint64")
    # The host reads it, so it stays there, and a GPU gets a copy for each plan.
    node.buffer.exports += 1
    return node


class RandomState:
    """A stored stream node, and the number of draws that were taken from it since."""

    def __init__(self) -> None:
        self.seedings = 0
        self.set_seed(secrets.randbits(31))

    def set_seed(self, seed: int) -> None:
        # Philox's key has 32 bits. Hashing the seed into the position too keeps all seeds apart.
        digest = hashlib.blake2b(str(seed).encode(), digest_size=12).digest()
        self.restore(seed, int.from_bytes(digest[:4]), int.from_bytes(digest[4:]))

    def restore(self, seed: int, key: int, position: int) -> None:
        with lock:
            self.seed, self.seedings = seed, self.seedings + 1
            self.stream = _stream_node(key, position)
            self.draws = 0

    def draw(self, shape: Shape) -> Node:
        """Fresh random bits for `graph.random.uniform` or `normal`. Their values are now fixed."""
        with lock:
            bits = random.bits(self.stream, self.draws, shape)
            self.draws += math.prod(shape)
        return bits

    def fold_draws(self) -> None:
        """Advance the stream on the host, so that the next draws have the same arguments."""
        if self.draws:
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
