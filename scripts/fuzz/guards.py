"""Puts every buffer between two pages that cannot be touched, so that a stray access is a crash.

A buffer can lie flush against only one of them, so a program runs once for each side. Temporaries,
workspaces and scratch memory get such blocks too, which leaves the arena unused. Fresh memory is
full of NaNs, and freed memory is unmapped.
"""

import ctypes
import dataclasses
import mmap
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from jtvm.backends import buffer
from jtvm.backends.calls import ZERO_SLOT, Call, Word
from jtvm.backends.cpu import engine, launch
from jtvm.backends.cpu.pool import Block, Pool
from jtvm.backends.cpu.sweep import Idle, Swept
from jtvm.compiler import memory
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.runtime import calls, executable
from jtvm.runtime.executable import Executable
from scripts.fuzz.machines import replace

Side = Literal["before", "behind"]
SIDES: tuple[Side, ...] = ("behind", "before")

# Wider than a page, so that an access a whole row away is caught too.
_GUARD_BYTES = 256 * mmap.PAGESIZE
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_word_for, _calls_for = Executable._word_for, calls.calls_for
# Each with the arguments of `calls_for`, before and after its own `_word_for`.
_plans: dict[Executable, tuple[tuple[Any, Any, Any], tuple[Any, ...]]] = {}


def guarded_block(nbytes: int, side: Side) -> Block:
    inner = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE), "uint8")
    for start in (0, _GUARD_BYTES + inner):
        if _libc.mprotect(pages.ctypes.data + start, _GUARD_BYTES, 0):
            raise OSError(ctypes.get_errno(), "cannot protect a guard page")
    pages[_GUARD_BYTES : _GUARD_BYTES + inner] = 0xFF
    start = _GUARD_BYTES + (inner - nbytes if side == "behind" else 0)
    return Block(pages[start : start + nbytes], pages.ctypes.data + start, nbytes)


def note_plans() -> None:
    """The plans that are made from now on will get their guards without being made again."""

    def noted(plan: Any, kernels: Any, choices: Any, word_for: Any, *rest: Any) -> Iterator[Call]:
        _plans[word_for.__self__] = (plan, kernels, choices), rest
        return _calls_for(plan, kernels, choices, word_for, *rest)

    replace(executable, "calls_for", noted)


def guard(side: Side) -> None:
    """From now on, and for good."""
    # Those of plans, which stay as long as the process.
    blocks: dict[object, Block] = {}

    def address(key: object, nbytes: int) -> int:
        if key not in blocks:
            blocks[key] = guarded_block(nbytes, side)
        return blocks[key].address

    def word_for(self: Executable, number: int) -> Word:
        # The executor reads the results of range checks in the arena.
        is_read = any(number in (check.lowest, check.highest) for check in self.plan.checks)
        if number in self._held or is_read:
            return _word_for(self, number)
        spec = self.plan.buffers[number]
        return Word(ZERO_SLOT, address((self, number), spec.size * ITEMSIZE[spec.dtype]))

    def with_workspace(call: Call) -> Call:
        if isinstance(call.kernel, Idle | Swept):
            return call
        workspace = Word(ZERO_SLOT, address(object(), call.kernel.binary.workspace_bytes))
        return dataclasses.replace(call, words=[*call.words[:-1], workspace])

    def sequence(driver: Any, listed: Sequence[Call], *rest: Any) -> launch.CallSequence:
        return OneByOne(driver, list(map(with_workspace, listed)), *rest)

    def swept(loop: Any, inner: Sequence[Call], *rest: Any) -> Swept:
        return Swept(loop, list(map(with_workspace, inner)), *rest)

    class OneByOne(launch.CallSequence):
        def run(self, scratch: int, first: int, stop: int) -> None:
            for n in range(first, stop):
                block = guarded_block(self.kernels[n].binary.scratch_bytes, side)
                super().run(block.address, n, n + 1)
            super().run(scratch, stop, stop)

        run_stoppably = run

    replace(buffer, "capacity_for", lambda nbytes: nbytes)
    replace(Pool, "take", lambda self, nbytes: guarded_block(nbytes, side))
    replace(Pool, "give_back", lambda self, block: None)
    replace(Executable, "_word_for", word_for)
    replace(calls, "Swept", swept)
    replace(engine, "CallSequence", sequence)
    # On one thread there is one scratch block, and a sweep's private buffers can be ordinary ones.
    replace(launch, "_SMALLEST_PARALLEL_WORK", float("inf"))
    replace(memory, "place_private", lambda steps, specs: ({}, 0))
    for plan, (first, rest) in _plans.items():
        listed = list(_calls_for(*first, plan._word_for, *rest))
        plan.calls = plan._engine.sequence(listed, len(plan.calls.table), plan.schedules)
