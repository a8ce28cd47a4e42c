"""A template whose default is slow, and whose other configs are fast, or wrong in some way."""

import dataclasses

from jtvm.schedules.cpu.elementwise_template import Elementwise
from jtvm.schedules.search_space import SearchSpace

SLOW, FAST, WRONG, CRASHES, HANGS, DOES_NOT_BUILD, OVERRUNS, AS_SLOW = BEHAVIOURS = range(8)


class Faulty(Elementwise):
    name = "faulty"
    emitter = __name__

    def __init__(self, behaviours=BEHAVIOURS):
        self.behaviours = tuple(behaviours)

    def prepare(self, kernel):
        return kernel, ()

    def default(self, kernel, target):
        return {"behaviour": SLOW}

    def space(self, kernel, target):
        return {"behaviour": BEHAVIOURS}

    def search_space(self, kernel, target):
        return SearchSpace({"behaviour": self.behaviours})


def emit(program, kernel, config, target):
    from jtvm.schedules.cpu import elementwise
    from jtvm.schedules.tir import tirx

    behaviour, output = config["behaviour"], kernel.stores[0].operand
    if behaviour == DOES_NOT_BUILD:
        raise ValueError("no such schedule")
    if behaviour == WRONG:
        values = [
            dataclasses.replace(v, op="subtract") if getattr(v, "op", "") == "add" else v
            for v in kernel.values
        ]
        kernel = dataclasses.replace(kernel, values=tuple(values))
    for _ in range(6 if behaviour in (SLOW, AS_SLOW) else 1):
        elementwise.emit(program, kernel, {"lanes": 8}, target)
    if behaviour in (CRASHES, HANGS, OVERRUNS):
        with program.phase(kernel, 1, 1) as frame:
            if behaviour == OVERRUNS:
                end = kernel.operands[output].size
                frame.builder.store(frame.buffers[output], end, tirx.FloatImm("float32", 1))
            else:
                call = tirx.call_extern("int32", "abort" if behaviour == CRASHES else "pause")
                frame.builder.emit(tirx.Evaluate(call))
