"""Runs the functions of host operators, between plans."""

from __future__ import annotations

import numpy as np

from jtvm.backends.buffer import Buffer
from jtvm.errors import CustomOpError, LinAlgError
from jtvm.graph.host import HostCall
from jtvm.graph.node import Node
from jtvm.ir.dtypes import NUMPY
from jtvm.runtime.default_device import device_of_node
from jtvm.runtime.recorder import current_recorder


def run_host_call(node: Node, call: HostCall) -> None:
    """Its inputs must be stored. An error leaves all as it was."""
    (number,) = node.args
    if number not in call.unclaimed:
        inputs = [source.buffer.to_numpy(source.shape) for source in node.inputs]
        outputs = [np.zeros(shape, NUMPY[dtype]) for shape, dtype in call.signature]
        try:
            call.fill(inputs, list(outputs))
        except LinAlgError as error:
            raise LinAlgError(f"{call.label} at {call.line}: {error}") from None
        except Exception as error:
            # A sync keeps only jtvm's own errors from failing the Vars that it runs by the way.
            cause = f"{type(error).__name__}: {error}"
            raise CustomOpError(f"{call.label} at {call.line} raised {cause}") from error
        pool = device_of_node(node).pool
        call.unclaimed = {
            n: Buffer.of(pool, outputs[n], dtype) for n, (_, dtype) in enumerate(call.signature)
        }
    for source in node.inputs:
        source.op = None
    node.buffer, node.op, node.inputs = call.unclaimed.pop(number), None, ()
    if recorder := current_recorder():
        recorder.note_host_result(node.buffer, call.label)
