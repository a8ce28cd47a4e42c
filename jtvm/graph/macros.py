"""Macros: one node that stands for a fixed graph of meta-operators.

Building and walking a graph costs Python time for each node, at every step. A macro's graph is
built once for each signature, and only the compiler and the reference evaluator look inside it.
Its gradients are macros too, derived from that graph. What they repeat of it, the compiler merges.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial

from jtvm.graph.along import AlongAxis
from jtvm.graph.autodiff import gradients
from jtvm.graph.indexing import Concat, Scatter
from jtvm.graph.node import ALL_INPUTS, Node, Op, Tape, apply
from jtvm.graph.shapes import Reduce
from jtvm.graph.walk import in_order
from jtvm.ir.dtypes import FLOATS, Shape
from jtvm.settings import flag_scope

Signature = tuple[tuple[Shape, str], ...]
Formula = Callable[..., Node | None]

_MOST_SIGNATURES = 1024
_COSTLY = (Reduce, Scatter, Concat, AlongAxis)


def is_costly(op: Op | None) -> bool:
    """Whether the operator reads more than it writes, so that a result is worth keeping."""
    return op.is_costly if isinstance(op, Macro) else isinstance(op, _COSTLY)


class Macro(Op):
    """`body` computes `result` from `parameters`, which stand for the node's inputs."""

    saves = ALL_INPUTS

    def __init__(self, name: str, formula: Formula, signature: Signature) -> None:
        self._name = name
        self._formula = formula
        self._signature = signature
        operands = [Node(None, (), shape, dtype) for shape, dtype in signature]
        with flag_scope(no_grad=1):
            self.result = formula(*operands)
        nodes = in_order([self.result] if self.result else [])
        self.body = [node for node in nodes if node.op is not None]
        if any(node.args or node.buffer for node in nodes):
            raise AssertionError(f"the macro {name} captures a value")
        # An operand that the formula ignores is no input, and so is neither computed nor kept.
        self._used = [n for n, operand in enumerate(operands) if operand in nodes]
        self.parameters = [operands[n] for n in self._used]
        self.is_costly: bool = any(is_costly(node.op) for node in self.body)
        self._gradients: dict[int, Macro] = {}

    @property
    def label(self) -> str:
        return self._name

    def applied_to(self, operands: tuple[Node, ...]) -> Node | None:
        result = self.result
        if result is None:
            return None
        if len(self._used) != len(operands):
            operands = tuple([operands[n] for n in self._used])
        return apply(self, operands, result.shape, result.dtype)

    def gradient(self, tape: Tape, dout: Node, position: int) -> Node | None:
        macro = self._gradients.get(position)
        if macro is None:
            signature = ((dout.shape, dout.dtype), *(self._signature[n] for n in self._used))
            formula = partial(self._differentiate, position)
            macro = self._gradients[position] = Macro(f"{self._name}.grad", formula, signature)
        return macro.applied_to((dout, *tape.saved))

    def _differentiate(self, position: int, dout: Node, *inputs: Node) -> Node | None:
        """Under `no_grad` it gives the gradient alone; otherwise one that has a history too."""
        operands = [Node(None, (), shape, dtype) for shape, dtype in self._signature]
        for n, node in zip(self._used, inputs, strict=True):
            operands[n] = node
        for node in operands:
            if node.tape is None and node.dtype in FLOATS:
                node.tape = Tape(node)
        with flag_scope(no_grad=0):
            result = self._formula(*operands)
        return result and gradients(result, [inputs[position]], seed=dout)[0]


def macro(formula: Callable[..., Node]) -> Callable[..., Node]:
    """Decorates `formula(*settings, *nodes)`, which is then called as `f(nodes, *settings)`.

    The formula may depend on nothing but the hashable settings and the nodes' shapes and dtypes.
    Its numbers are literals.
    """
    name = formula.__name__.strip("_")

    @lru_cache(_MOST_SIGNATURES)
    def traced(settings: tuple[Hashable, ...], signature: Signature) -> Macro:
        return Macro(name, partial(formula, *settings), signature)

    def call(nodes: Sequence[Node], *settings: Hashable) -> Node:
        node = traced(settings, tuple([(n.shape, n.dtype) for n in nodes])).applied_to(tuple(nodes))
        assert node is not None
        return node

    return call
