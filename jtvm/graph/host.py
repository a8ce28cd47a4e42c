"""The operator that a function computes on the host. No plan has it: the executor calls it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from jtvm.graph.autodiff import Gradients
from jtvm.graph.node import ALL_INPUTS, Node, Op, Storage, Tape, record
from jtvm.graph.shapes import detach
from jtvm.ir.dtypes import Shape

Arrays = list[NDArray[Any]]
# Fills the outputs, which come second, from copies of the inputs.
Fill = Callable[[Arrays, Arrays], object]
Signature = Sequence[tuple[Shape, str]]
# The inputs' gradients, from the inputs, the outputs, one's number and gradient, and the wanted.
Rule = Callable[[Sequence[Node], Sequence[Node], int, Node, Sequence[bool]], Gradients]


class HostCall(Op):
    """One call. Each output is a node with this operator, whose argument is its number."""

    def __init__(self, name: str, fill: Fill, signature: Signature, line: str) -> None:
        self._name = name
        self.fill = fill
        self.signature = signature
        self.line = line
        # Once it has run: the buffers that wait for their nodes to be asked for.
        self.unclaimed: dict[int, Storage] = {}

    @property
    def label(self) -> str:
        return self._name


class _HostOutput(Op):
    """The way back from one output. Its tape has the inputs, and then the outputs' bare values."""

    saves = ALL_INPUTS
    has_fixed_gradient = False

    def __init__(self, name: str, rule: Rule, number: int) -> None:
        self._name, self._rule, self._number = name, rule, number

    @property
    def label(self) -> str:
        return self._name

    def gradients(self, tape: Tape, dout: Node, wanted: Sequence[bool]) -> Gradients:
        inputs, values = tape.saved[: len(wanted)], tape.saved[len(wanted) :]
        outputs = with_history(self._name, self._rule, inputs, values)
        return self._rule(inputs, outputs, self._number, dout, wanted)


def with_history(
    name: str, rule: Rule, inputs: tuple[Node, ...], values: tuple[Node, ...]
) -> list[Node]:
    """New nodes for the values. A tape that saved its own node would keep itself alive."""
    outputs = [detach(value) for value in values]
    for number, output in enumerate(outputs):
        record(output, _HostOutput(name, rule, number), inputs)
        if output.tape:
            output.tape.saved += values
    return outputs
