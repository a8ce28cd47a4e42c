"""The TIR of the `cuda_scatter` template."""

from __future__ import annotations

from jtvm.ir import expr
from jtvm.ir.integers import ceil_div
from jtvm.ir.kernel import ASSIGN, Kernel
from jtvm.schedules.cuda.collisions import folded_apart, with_atomics
from jtvm.schedules.cuda.map_template import MAP
from jtvm.schedules.cuda.point import Lanes
from jtvm.schedules.cuda.program import Program
from jtvm.schedules.cuda.reduction_template import REDUCTIONS
from jtvm.schedules.cuda.scatter_template import BY_ATOMICS, SORTED
from jtvm.schedules.cuda.segments import emit_sorted
from jtvm.schedules.cuda.spreading import spread
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import emit_generated
from jtvm.schedules.cuda.winners import emit_assignment
from jtvm.schedules.loops import memory_order
from jtvm.schedules.template import Config

_KEPT, _TURN = 1, 2


def emit(program: Program, kernel: Kernel, config: Config, target: CudaTarget) -> None:
    hoists, threads = bool(config.get("hoist")), config["threads"]
    if config["collisions"] != BY_ATOMICS:
        if hoists:
            totals, kernel = folded_apart(kernel, program.temporary)
            emit_generated(program, totals, target)
        if config["collisions"] == SORTED and kernel.reduced:
            emit_sorted(program, kernel, threads, target)
        else:
            _emit_in_turn(program, kernel, threads)
    elif kernel.stores[0].combine == ASSIGN:
        emit_assignment(program, kernel, threads, target)
    else:
        (REDUCTIONS if hoists else MAP).emit(program, with_atomics(kernel, hoists), config, target)


def _emit_in_turn(program: Program, kernel: Kernel, threads: int) -> None:
    count, turns = kernel.volume(kernel.kept), kernel.volume(kernel.reduced)
    positions = {
        tuple(memory_order(kernel, kernel.kept)): expr.axis(_KEPT, count),
        kernel.reduced: expr.axis(_TURN, turns),
    }
    threaded = spread(kernel, positions, [1, count, turns])
    with program.phase(threaded, ceil_div(count, threads), threads) as frame:
        position = frame.position()
        with frame.builder.when(position < count), frame.builder.count(turns) as turn:
            Lanes(frame, {_KEPT: position, _TURN: turn}, 1).run(frame.kernel.stores)
