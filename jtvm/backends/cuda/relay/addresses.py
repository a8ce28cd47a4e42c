"""Where a library's tensors are, from the words of a kernel's call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cuda.relay.staging import Staging


class Address(NamedTuple):
    """`plus` and the sum of some words, each with its factor."""

    terms: tuple[tuple[int, int], ...]
    plus: int

    def at(self, words: Sequence[int]) -> int:
        address = self.plus
        for word, factor in self.terms:
            address += words[word] * factor
        return address


def in_workspace(kernel: Kernel, start: int) -> Address:
    """The words are the operands' addresses, that of the workspace, and the arguments."""
    return Address(((len(kernel.operands), 1),), start)


def tensor_addresses(kernel: Kernel, staging: Staging) -> list[Address]:
    count, addresses = len(kernel.operands), []
    for operand, start in staging.places:
        base = Address(((operand, 1),), 0)
        if operand >= count:
            base = in_workspace(kernel, staging.bytes_between(count, operand))
        itemsize = ITEMSIZE[staging.operands[operand].dtype]
        moves = ((count + 1 + arg.data[0], n * itemsize) for arg, n in start.terms.items())
        addresses.append(Address((*base.terms, *moves), base.plus + start.const * itemsize))
    return addresses


def words_read_by(addresses: Sequence[Address]) -> tuple[int, ...]:
    return tuple(sorted({word for address in addresses for word, _ in address.terms}))
