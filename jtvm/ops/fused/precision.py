"""The dtype that a formula is computed in, and the dtype of its result."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.var.operands import Operand, as_node
from jtvm.var.promotion import common_dtype, float_for, working_float

_dtype_of = attrgetter("dtype")


def float_operands(*operands: Operand) -> tuple[Sequence[Node], str]:
    """The operands in one working dtype, and the float dtype that the result must have."""
    nodes = list(map(as_node, operands))
    if set(map(_dtype_of, nodes)) == {"float32"}:
        return nodes, "float32"
    result = float_for(common_dtype(*(node.dtype for node in nodes)))
    return [ew.cast(node, working_float(result)) for node in nodes], result
