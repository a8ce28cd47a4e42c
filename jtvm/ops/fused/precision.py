"""The dtype that a formula is computed in, and the dtype of its result."""

from __future__ import annotations

from collections.abc import Sequence

from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.ir.dtypes import INTEGERS
from jtvm.ops.mixed_precision import autocast_dtype, lowered
from jtvm.settings import flags
from jtvm.var.operands import Operand, as_node
from jtvm.var.promotion import common_dtype, float_for, working_float


def float_operands(*operands: Operand) -> tuple[Sequence[Node], str]:
    """The operands in one working dtype, and the float dtype that the result must have.

    Under mixed precision that is never a half float, so that losses and norms keep their range.
    """
    nodes = [as_node(operand) for operand in operands]
    for node in nodes:
        if node.dtype != "float32":
            working, result = _promoted(nodes)
            return working, working[0].dtype if flags.amp_reg and autocast_dtype() else result
    return nodes, "float32"


def product_operands(*operands: Operand) -> tuple[Sequence[Node], str]:
    """The same for a product or a convolution, which mixed precision rounds to 16 bits.

    Integers stay integers, as in `matmul`.
    """
    nodes = [as_node(operand) for operand in operands]
    if flags.amp_reg:
        nodes = lowered(*nodes)
    for node in nodes:
        if node.dtype != "float32":
            dtype = common_dtype(*(operand.dtype for operand in nodes))
            if dtype in INTEGERS:
                return [ew.cast(operand, dtype) for operand in nodes], dtype
            return _promoted(nodes)
    return nodes, "float32"


def _promoted(nodes: Sequence[Node]) -> tuple[Sequence[Node], str]:
    result = float_for(common_dtype(*(node.dtype for node in nodes)))
    return [ew.cast(node, working_float(result)) for node in nodes], result
