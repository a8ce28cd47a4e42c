"""The dtype that a formula is computed in, and the dtype of its result."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.var.operands import Operand, as_node
from jtvm.var.promotion import common_dtype, float_for, working_float


def float_operands(*operands: Operand) -> tuple[Sequence[Node], str]:
    """The operands in one working dtype, and the float dtype that the result must have."""
    nodes = [as_node(operand) for operand in operands]
    for node in nodes:
        if node.dtype != "float32":
            return _promoted(nodes)
    return nodes, "float32"


def _promoted(nodes: Sequence[Node]) -> tuple[Sequence[Node], str]:
    result = float_for(common_dtype(*(node.dtype for node in nodes)))
    return [ew.cast(node, working_float(result)) for node in nodes], result
