"""Runs the functions of host operators, between plans."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jtvm.backends.buffer import Buffer
from jtvm.errors import CustomOpError, LinAlgError
from jtvm.graph.host import HostCall
from jtvm.graph.node import Node
from jtvm.interrupts import interruptible
from jtvm.ir.dtypes import NUMPY, Shape
from jtvm.runtime.closures import identity
from jtvm.runtime.default_device import device_of_node
from jtvm.runtime.recorder import Action, run_action


class _HostAction(Action):
    def __init__(self, call: HostCall, shapes: Sequence[Shape]) -> None:
        self._label, self._line, self._fill = call.label, call.line, call.fill
        self.functions = (call.fill,)
        self._shapes, self._signature = tuple(shapes), tuple(call.signature)
        self.fresh = [(math.prod(shape), dtype, None) for shape, dtype in call.signature]

    def _meaning(self) -> tuple[object, ...]:
        return self._label, self._line, self._shapes, self._signature, identity(self._fill)

    @interruptible
    def launch(self, buffers: Sequence[Buffer], *_: object) -> None:
        count = len(self._shapes)
        inputs = list(map(Buffer.to_numpy, buffers[:count], self._shapes))
        outputs = [np.zeros(shape, NUMPY[dtype]) for shape, dtype in self._signature]
        try:
            self._fill(inputs, list(outputs))
        except LinAlgError as error:
            raise LinAlgError(f"{self._label} at {self._line}: {error}") from None
        except Exception as error:
            # A sync keeps only jtvm's own errors from failing the Vars that it runs by the way.
            cause = f"{type(error).__name__}: {error}"
            raise CustomOpError(f"{self._label} at {self._line} raised {cause}") from error
        for buffer, output in zip(buffers[count:], outputs, strict=True):
            buffer.write(output)


def run_host_call(node: Node, call: HostCall) -> None:
    """Its inputs must be stored. An error leaves all as it was."""
    (number,) = node.args
    if number not in call.unclaimed:
        action = _HostAction(call, [source.shape for source in node.inputs])
        call.unclaimed = dict(enumerate(run_action(action, node.inputs, device_of_node(node))))
    for source in node.inputs:
        source.op = None
    node.buffer, node.op, node.inputs = call.unclaimed.pop(number), None, ()
