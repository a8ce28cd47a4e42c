"""A call of a kernel on any device: where its addresses and arguments come from."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jtvm.backends.binary import Binary
from jtvm.ir import sizes
from jtvm.ir.evaluate import evaluate
from jtvm.ir.expr import Expr

# The slot of the table that always holds zero.
ZERO_SLOT = 0


class LoadedKernel:
    """A binary that is ready to run. `handle` is the address of its code."""

    binary: Binary
    handle: int
    # What every call passes behind the kernel's own arguments.
    last_arguments: tuple[int, ...] = ()


class Word(NamedTuple):
    """An address or an argument of a kernel: what a slot of the table holds, plus a constant."""

    slot: int
    plus: int = 0


@dataclass(frozen=True)
class Call:
    """`words` are the addresses of the operands and of the workspace."""

    kernel: LoadedKernel
    words: Sequence[Word]
    arguments: Sequence[Word]


@functools.lru_cache(1 << 10)
def _value(x: Expr, arguments: tuple[int, ...]) -> int:
    size = evaluate(x, lambda atom, _: arguments[atom.data[0]])
    return int(sizes.replaced(size, lambda symbol: arguments[symbol.operands]))


def phases_of(call: Call) -> list[tuple[int, int]]:
    """The two numbers of each of the binary's phases, for these arguments."""
    arguments = tuple([word.plus for word in call.arguments])
    phases = call.kernel.binary.phases
    return [(_value(count, arguments), _value(cycles, arguments)) for count, cycles in phases]


def words_of(call: Call) -> list[Word]:
    return [*call.words, *call.arguments, *(Word(ZERO_SLOT, n) for n in call.kernel.last_arguments)]
