"""A run of a plan ahead of the real one: a kernel at a time, and changing no stored Var."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from jtvm.backends.buffer import Buffer
from jtvm.backends.calls import Call, Word
from jtvm.backends.cpu.pool import system_block
from jtvm.backends.cpu.sweep import PRIVATE_SLOT, ROW_SLOT, SLICE_SLOT, Idle, Swept
from jtvm.graph.lines import line_of
from jtvm.graph.node import Node
from jtvm.ir.dtypes import ITEMSIZE, NUMPY
from jtvm.log import user_line
from jtvm.reference.functions import Array
from jtvm.runtime.engines import Calls, engine_for
from jtvm.runtime.executable import Executable
from jtvm.runtime.profile import kernel_name

_OWN_SLOTS = (PRIVATE_SLOT, SLICE_SLOT, ROW_SLOT)


class Turn(NamedTuple):
    """One call of the kernel of the step `number`, which `run` makes."""

    number: int
    addresses: list[int]
    arguments: list[int]
    run: Callable[[], object]


def made_at(node: Node) -> str:
    return line_of(node) or f"an unrecorded line, and computed at {user_line()}"


class Rehearsal:
    """A scope in which the plan's table, which must be filled, has copies of what it overwrites."""

    def __init__(
        self,
        executable: Executable,
        pending: Sequence[Node],
        buffers: Sequence[Buffer],
        scratch: int,
    ) -> None:
        self.executable, self.pending = executable, pending
        self._buffers, self._scratch, self._table = buffers, scratch, executable.calls.table
        self._words: dict[int, Word] = {}
        for step, call in zip(executable.plan.steps, _single_calls(executable), strict=True):
            self._words.update(zip(step.buffers, call.words, strict=False))
        self._copies: list[Buffer] = []

    def __enter__(self) -> Self:
        for new, old in self.executable.plan.in_place.items():
            self._copies.append(copy := self._buffers[old].copy())
            self._table[self._words[new].slot] = copy.address
        return self

    def __exit__(self, *exception: object) -> None:
        for new, old in self.executable.plan.in_place.items():
            self._table[self._words[new].slot] = self._buffers[old].address
        self._copies.clear()

    def calls(self) -> Iterator[range]:
        """The steps of each call: one, or those of a sweep. Indices are checked on the way."""
        executable, first = self.executable, 0
        for stop, call in enumerate(executable.step_calls, 1):
            if not isinstance(call.kernel, Idle):
                yield range(first, stop)
                first = stop
            if stop == executable.plan.checked_steps:
                executable.verify(executable.check_lines(self.pending))

    def run(self, steps: range) -> None:
        self.executable.calls.time(self._scratch, steps[-1])

    def turns(self, steps: range) -> Iterator[Turn]:
        """What `run` does, in calls of single kernels."""
        call = self.executable.step_calls[steps[-1]]
        if isinstance(call.kernel, Swept):
            yield from self._turns_of_sweep(call.kernel, steps)
        else:
            yield _turn(steps[-1], call, self.executable.calls, partial(self.run, steps))

    def _turns_of_sweep(self, sweep: Swept, steps: range) -> Iterator[Turn]:
        """A thread's own slots are negative, and so name the end of a longer table."""
        slots = len(self._table) + len(_OWN_SLOTS)

        def within(words: Sequence[Word]) -> list[Word]:
            return [Word(word.slot % slots, word.plus) for word in words]

        calls = [
            Call(call.kernel, within(call.words), within(call.arguments)) for call in sweep.calls
        ]
        sequence, rows = engine_for(None).sequence(calls, slots, ()), sweep.rows
        private, scratch = (
            system_block(nbytes + 1)
            for nbytes in (sweep.binary.scratch_bytes, sequence.scratch_bytes)
        )
        table = sequence.table
        table[: len(self._table)] = self._table
        table[PRIVATE_SLOT] = private.address
        for number, block in itertools.product(range(rows.slices), range(rows.blocks)):
            table[SLICE_SLOT], table[ROW_SLOT] = number, rows.first + block * rows.height
            for n, call in enumerate(calls):
                yield _turn(steps[n], call, sequence, partial(sequence.time, scratch.address, n))

    def address_of(self, buffer: int) -> int:
        """Of one that is not private to a sweep."""
        word = self._words[buffer]
        return self._table[word.slot] + word.plus

    def read(self, buffer: int, address: int) -> Array:
        """The flat elements. On the host that is a view, which must not outlive the rehearsal."""
        spec, gpu = self.executable.plan.buffers[buffer], self.executable.gpu
        nbytes = spec.size * ITEMSIZE[spec.dtype]
        if gpu is None and nbytes:
            memory = memoryview((ctypes.c_char * nbytes).from_address(address))
            return np.ndarray(spec.size, NUMPY[spec.dtype], memory)
        elements = np.empty(spec.size, NUMPY[spec.dtype])
        if gpu:
            gpu.copier.read(address, elements.view("uint8"))
        return elements

    def clear(self, buffer: int) -> None:
        spec, address = self.executable.plan.buffers[buffer], self.address_of(buffer)
        nbytes = spec.size * ITEMSIZE[spec.dtype]
        if gpu := self.executable.gpu:
            gpu.copier.upload(address, np.zeros(nbytes, "uint8"))
        else:
            ctypes.memset(address, 0, nbytes)

    def describe(self, number: int) -> str:
        executable = self.executable
        name = kernel_name(executable.operators[number], executable.uses[number])
        main = self.pending[executable.plan.steps[number].places[0]]
        return f"the kernel `{name}`, made at {made_at(main)}"


def _single_calls(executable: Executable) -> Iterator[Call]:
    for call in executable.step_calls:
        if isinstance(call.kernel, Swept):
            yield from call.kernel.calls
        elif not isinstance(call.kernel, Idle):
            yield call


def _turn(number: int, call: Call, calls: Calls, run: Callable[[], object]) -> Turn:
    addresses, arguments = (
        [calls.table[word.slot] + word.plus for word in words]
        for words in (call.words, call.arguments)
    )
    return Turn(number, addresses, arguments, run)
