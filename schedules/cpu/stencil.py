"""The TIR of the `stencil` template, which is that of `rows` for a tile of results."""

from __future__ import annotations

from jtvm.ir.kernel import Kernel
from jtvm.schedules.cpu import rows
from jtvm.schedules.cpu.program import Program
from jtvm.schedules.cpu.stencil_template import jammed, tile_of, vector_axis
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.template import Config


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    axis, tile = vector_axis(kernel), tile_of(kernel, config)
    assert axis is not None
    tiled = jammed(kernel, config["tile_axis"], tile) if tile > 1 else kernel
    knobs = {"vector_axis": axis, "lanes": config["lanes"], "parts": 1, "stream": 0}
    rows.emit(program, tiled, knobs, target)
