"""What the templates of scans and sorts share on all devices. It needs no TVM."""

from __future__ import annotations

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Kernel, Order, Prefix
from jtvm.ir.sizes import largest


def row_loop(kernel: Kernel) -> int:
    (row,) = kernel.reduced
    return row


def prefix_of(kernel: Kernel) -> Prefix:
    assert isinstance(kernel.along_row, Prefix)
    return kernel.along_row


def order_of(kernel: Kernel) -> Order:
    assert isinstance(kernel.along_row, Order)
    return kernel.along_row


def sorted_type(kernel: Kernel) -> str:
    return kernel.values[order_of(kernel).source].dtype


def key_type(kernel: Kernel) -> str:
    """That of the unsigned integers which are sorted in the place of the elements."""
    return "uint64" if ITEMSIZE[sorted_type(kernel)] == 8 else "uint32"


def place_type(kernel: Kernel) -> str:
    """That of the positions in a row, while they travel with the keys."""
    return "int32" if largest(kernel.volume(kernel.reduced)) < 2**31 else "int64"
