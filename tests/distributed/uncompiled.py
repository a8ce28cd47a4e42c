"""Syncs that use the reference evaluator, for tests of what happens above the compiler."""

from jtvm.backends.buffer import Buffer
from jtvm.backends.cpu.pool import host_memory
from jtvm.reference import evaluate
from jtvm.runtime import sync


def compute_in_numpy(monkeypatch):
    def compute(roots, *_):
        pending = [node for node in roots if node.buffer is None]
        for node, value in zip(pending, evaluate(pending), strict=True):
            node.buffer = Buffer.of(host_memory.pool, value, node.dtype)
            node.op, node.inputs = None, ()

    monkeypatch.setattr(sync, "compute", compute)
