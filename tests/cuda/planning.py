"""Plans for a GPU with no driver, and reads what NVRTC makes of the kernels."""

import dataclasses
import functools
import math
import re
import struct
from typing import NamedTuple
from unittest import mock

from jtvm.backends.buffer import Buffer
from jtvm.backends.cpu.pool import host_memory
from jtvm.backends.cuda import codegen
from jtvm.compiler.pipeline import make_plan, steady_layouts
from jtvm.graph import sources
from jtvm.runtime import executor
from jtvm.runtime.executable import use_of
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.tuner.defaults import default_for
from jtvm.var.handle import wrap
from tests.cuda.stand_in.building import real_compiled

TARGETS = {
    75: CudaTarget("T4", 75, 40),
    80: CudaTarget("A100", 80, 108),
    90: CudaTarget("H100", 90, 132),
}
_FRAME_SIZE = 0x11


class _Planned(BaseException):
    pass


def unfilled(shape, dtype):
    """A stored Var with no memory behind it. It can be planned for, but nothing may read it."""
    buffer = Buffer(host_memory.pool, 1, dtype)
    buffer.size = math.prod(shape)
    return wrap(sources.array(buffer, shape, dtype)).stop_grad()


def schedules_of(program, target):
    """The default schedules that `program` would run first, each with its kernel's arguments.

    Make unfilled Vars inside it, so that no later sync finds anything pending on them.
    """

    def plan_and_stop(graph, request, device):
        request = dataclasses.replace(request, gpu=target)
        plan = make_plan(request)
        layouts = steady_layouts(request, plan)
        if layouts != [spec.layout for spec in plan.buffers[: len(layouts)]]:
            plan = make_plan(dataclasses.replace(request, layouts=layouts, constants=frozenset()))
        given = [node.args for node in request.pending]
        uses = dict.fromkeys(use_of(step, plan, given, target) for step in plan.steps)
        choices = ((use, default_for(use)) for use in uses)
        raise _Planned({c.schedule: (*use.arguments, *c.sizes) for use, c in choices})

    with (
        mock.patch.object(executor, "_executable_for", plan_and_stop),
        mock.patch.object(executor, "_by_references", {}),
    ):
        try:
            program()
        except _Planned as planned:
            return planned.args[0]
    raise AssertionError("the program has computed nothing")


class Resources(NamedTuple):
    """The most that a function of a cubin takes: for each thread, and for each block."""

    local_bytes: int
    shared_bytes: int


def _sections(cubin):
    """The offset and the size of each section of the ELF file, by name."""
    (table,), (count, names) = (
        struct.unpack_from("Q", cubin, 40),
        struct.unpack_from("HH", cubin, 60),
    )
    headers = [struct.unpack_from("I20xQQ", cubin, table + 64 * n) for n in range(count)]
    text = cubin[headers[names][1] :]
    return {text[name : text.index(0, name)].decode(): place for name, *place in headers}


def _frame_sizes(cubin, position, size):
    """An attribute is its form, its kind and two bytes. In form 4 those count further bytes."""
    end = position + size
    while position < end:
        form, kind, length = struct.unpack_from("BBH", cubin, position)
        if kind == _FRAME_SIZE:
            yield struct.unpack_from("I", cubin, position + 8)[0]
        position += 4 + length * (form == 4)


@functools.cache
def resources_of(source, arch):
    """Compiles the source, and raises if NVRTC refuses it."""
    cubin = real_compiled(source, arch)  # also in a process that has the stand-in throughout
    sections = _sections(cubin)
    shared = (size for name, (_, size) in sections.items() if name.startswith(".nv.shared."))
    return Resources(max(_frame_sizes(cubin, *sections[".nv.info"])), max(shared, default=0))


def compile_for(schedule, target, with_all_registers=False):
    """A kernel that is all a library's call has no code."""
    source = codegen.source_of(schedule.emit(target), target.arch)
    if with_all_registers:
        source = re.sub(r"__launch_bounds__\((\d+)[^)]*\)", r"__launch_bounds__(\1, 1)", source)
    return resources_of(source, target.arch) if source else Resources(0, 0)
