"""Gives a matrix that many skinny products read, as an unrolled loop's do, one copy for them all.

In the copy each step of the depth starts on a cache line, so the products read it where it lies.
Otherwise each would spend longer packing the matrix than multiplying.
"""

from __future__ import annotations

from jtvm.compiler.nest import Nest
from jtvm.compiler.plan import BufferSpec
from jtvm.ir import expr
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import Load, Store
from jtvm.ir.layout import ALIGNMENT
from jtvm.ir.sizes import MARK
from jtvm.schedules.cpu.in_place import is_faster_in_place

FEWEST_READERS = 6


class RereadMatrices:
    """The copies' buffers are added to `specs`."""

    def __init__(self, specs: list[BufferSpec]) -> None:
        self._specs = specs
        self._buffers: dict[tuple[Load, tuple[int, ...]], int] = {}

    def redirect(self, nest: Nest) -> Nest | None:
        """Has a contraction read its columns from a copy, if that pays. Gives a new copy's nest."""
        contraction = nest.contraction
        load = contraction and nest.values[contraction.columns]
        if not contraction or not isinstance(load, Load) or load.guard != expr.TRUE:
            return None
        loops, offset = [*sorted(nest.reduced), contraction.axis], load.offset
        is_plain = MARK not in offset.text and all(atom.op == "axis" for atom in offset.terms)
        if not is_plain or offset.axes != set(loops) or load.dtype not in ("float32", "float64"):
            return None
        shape = [nest.extents[n] for n in loops]
        # An odd number of lines, so that the steps spread over all the sets of a cache.
        per_line = ALIGNMENT // ITEMSIZE[load.dtype]
        pitch = (ceil_div(shape[-1], per_line) | 1) * per_line
        rows = nest.estimate(set(nest.kept) - {contraction.axis})
        if not is_faster_in_place(rows, nest.volume(loops), pitch * ITEMSIZE[load.dtype]):
            return None

        own = [expr.ZERO] * len(nest.extents)
        for n, axis in zip(loops, expr.axes_of(shape), strict=True):
            own[n] = axis
        place = expr.position_among(loops[:-1], nest.extents) * pitch
        place += expr.axis(contraction.axis, shape[-1])
        source, copy = Load(load.dtype, load.operand, offset.substitute(own)), None
        if (buffer := self._buffers.get((source, tuple(shape)))) is None:
            buffer = self._buffers[source, tuple(shape)] = len(self._specs)
            self._specs.append(BufferSpec(load.dtype, nest.volume(loops[:-1]) * pitch, None))
            copy = Nest(shape, ())
            copy.stores.append(Store(buffer, copy.add(source), place.substitute(own)))
        nest.replace(contraction.columns, Load(load.dtype, buffer, place))
        return copy
