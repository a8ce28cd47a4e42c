"""The `loop_nest` template: each fold and each output as a tensor expression over logical loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, identity_of, register_type
from jtvm.ir.kernel import Fold, Kernel, Load, Operand, Store, Value
from jtvm.schedules import scalar
from jtvm.schedules.cpu.point import Point
from jtvm.schedules.cpu.program import Frame, Program
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.estimates import cost_per_point
from jtvm.schedules.loops import inner_stores, memory_order, pruned
from jtvm.schedules.template import Config
from jtvm.schedules.tensor_expressions import (
    Function,
    Stages,
    Tensor,
    substitute,
    with_lazy_selects,
)
from jtvm.schedules.tir import PrimExpr, cast, int64, te, tirx


def emit(program: Program, kernel: Kernel, config: Config, target: CpuTarget) -> None:
    """A phase for each fold, into the workspace, and then one for each output."""
    kept = list(kernel.kept)
    extents = kernel.lengths
    row = expr.position_among(kept, extents)
    values, operands = list(kernel.values), list(kernel.operands)

    def emit_store(store: Store, values: Sequence[Value]) -> None:
        parts = (tuple(operands), tuple(values), (store,), kernel.arguments)
        _emit_nest(program, pruned(Kernel(kernel.extents, kernel.reduced, *parts)), config)

    for n in kernel.folds:
        fold = values[n]
        assert isinstance(fold, Fold)
        # The loops may be in any order, so sums are kept where no order can make them drift.
        is_sum = fold.dtype in FLOATS and fold.combine == "add"
        dtype = "float64" if is_sum else register_type(fold.dtype)
        operand = program.temporary(dtype, kernel.volume(kept))
        operands.append(Operand(dtype))
        emit_store(Store(operand, n, row), [*values[:n], Fold(dtype, fold.combine, fold.source)])
        values[n] = Load(fold.dtype, operand, row)
    for store in kernel.stores:
        emit_store(store, values)


def _emit_nest(program: Program, kernel: Kernel, config: Config) -> None:
    (store,) = kernel.stores
    stored = [*kernel.kept, *(kernel.reduced if inner_stores(kernel) else ())]
    stored = memory_order(kernel, stored, [store.offset])
    axes = [*stored, *(kernel.reduced if kernel.folds else ())]
    with program.phase(kernel, 1, kernel.volume(axes) * cost_per_point(kernel)) as frame:
        point = Point(frame)
        point.hoist(n for n, passes in enumerate(kernel.value_passes) if not passes)
        function = Function(kernel, frame.buffers, frame.arguments, point.known)
        # The leading loop of one step gives a tensor with no axes a loop to compute stages at.
        shape = [int64(1), *(int64(kernel.volume([n])) for n in axes)]
        stages = Stages(function, shape, lambda at: dict(zip(axes, at[1:], strict=True)))
        schedule = function.schedule([_result(frame, stages, 1 + len(stored))])
        blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
        unit, *loops = schedule.get_loops(blocks[-1])
        nest = _arranged(schedule, dict(zip(axes, loops, strict=True)), kernel, config)
        stages.place(schedule, blocks, (unit, *nest)[-1])
        statement = function.statement(schedule, [frame.buffers[store.operand]])
        frame.builder.emit(with_lazy_selects(statement))


def _result(frame: Frame, stages: Stages, rank: int) -> Tensor:
    (store,) = frame.kernel.stores
    value = frame.kernel.values[store.value]
    if not isinstance(value, Fold):
        return stages.compute("result", [scalar.to_memory(stages.value(store.value), value.dtype)])[
            0
        ]
    dtype = scalar.memory_type(value.dtype)
    term = cast(stages.value(value.source), dtype)

    def combine(total: PrimExpr, new: PrimExpr) -> PrimExpr:
        operands = [scalar.from_memory(x, value.dtype) for x in (total, new)]
        return cast(scalar.apply(value.combine, operands, value.dtype, lambda x: x), dtype)

    start = scalar.literal(identity_of(value.combine, value.dtype), dtype)
    reducer = tirx.comm_reducer(combine, lambda _: start)
    over = [te.reduce_axis((int64(0), extent), "k") for extent in stages.shape[rank:]]

    def fold(*at: PrimExpr) -> PrimExpr:
        return reducer(substitute(term, stages.variables, [*at, *(k.var for k in over)]), over)

    return te.compute(stages.shape[:rank], fold, "result")


def _arranged(schedule: Any, loops: dict[int, Any], kernel: Kernel, config: Config) -> list[Any]:
    """Split and reorder the loops that this nest has, and return them from the outermost."""
    count = len(kernel.extents)
    for n in range(len(kernel.extents)):
        if length := config.get(f"split{n}"):
            if n in loops:
                factors = [None, min(length, kernel.volume([n]))]
                loops[n], loops[count] = schedule.split(loops[n], factors)
            count += 1
    order: list[int] = []
    for n in range(count):
        order.insert(n - config.get(f"order{n}", 0), n)
    nest = [loops[n] for n in order if n in loops]
    if len(nest) > 1:
        schedule.reorder(*nest)
    return nest
