"""Issues the loads of a thread's unrolled steps before it works on any.

NVRTC moves no load above a store, which may overlap it, or above a division, which branches. Each
step would then wait for memory by itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.kernel import Load, sources_of
from jtvm.schedules import scalar
from jtvm.schedules.cuda.point import Known, Point
from jtvm.schedules.cuda.program import Frame
from jtvm.schedules.cuda.spreading import LANE, is_vector
from jtvm.schedules.tir import Integer, TirBuffer, load

# Of one thread's registers.
_MOST_BYTES = 192


class Prefetch:
    """It takes those of the `values` that are one load a step, and the large ones first."""

    def __init__(self, frame: Frame, values: Iterable[int], steps: int, lanes: int) -> None:
        self._frame, kernel, room = frame, frame.kernel, _MOST_BYTES
        self._loads: dict[int, tuple[Load, int, TirBuffer]] = {}
        loads = [
            (n, access)
            for n in sorted(values, key=lambda n: (-kernel.volume(kernel.value_axes[n]), n))
            if steps > 1 and isinstance(access := kernel.values[n], Load) and not sources_of(access)
        ]
        for n, access in loads:
            width = lanes if LANE in kernel.value_axes[n] else 1
            dtype = scalar.memory_type(kernel.operands[access.operand].dtype)
            nbytes = steps * max(width * ITEMSIZE[dtype], 4)
            if nbytes <= room and (width == 1 or is_vector(kernel, access, width)):
                self._loads[n] = access, width, frame.builder.local(dtype, steps * width)
                room -= nbytes

    def read(self, step: Integer, indices: Mapping[int, Integer]) -> None:
        builder, first = self._frame.builder, Point(self._frame, {**indices, LANE: 0}, {})
        for access, width, kept in self._loads.values():
            registers = first.read(access, width)
            with builder.each(width) as lane:
                builder.store(kept, step * width + lane, load(registers, lane))

    def known(self, step: Integer, lane: Integer) -> Known:
        point, let = Point(self._frame, {}, {}), self._frame.builder.let
        return {
            n: let(point.converted(access, load(kept, step * width + (lane if width > 1 else 0))))
            for n, (access, width, kept) in self._loads.items()
        }
