"""The widths of vectors."""

from __future__ import annotations

from jtvm.ir.dtypes import ITEMSIZE, register_type
from jtvm.ir.kernel import Kernel
from jtvm.schedules.cpu.target import CpuTarget

LANES = (1, 2, 4, 8, 16, 32, 64)


def native_lanes(kernel: Kernel, target: CpuTarget) -> int:
    """The lanes of a register of the narrowest type that is computed with."""
    dtypes = {value.dtype for value in kernel.values if value.dtype != "bool"}
    narrowest = min((ITEMSIZE[register_type(dtype)] for dtype in dtypes), default=1)
    is_arithmetic = any(dtype.startswith(("float", "bfloat")) for dtype in dtypes)
    return min(target.vector_bytes // max(narrowest, 4 if is_arithmetic else 1), 32)
