"""What brings the elements along axes to a common scale."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from jtvm.graph import elementwise as ew
from jtvm.graph.macros import macro
from jtvm.graph.node import Node
from jtvm.graph.shapes import broadcast, detach, reduce
from jtvm.ops.reductions import Fold, norm, reduction_of
from jtvm.var.arguments import Ints
from jtvm.var.operands import Operand, as_var
from jtvm.var.promotion import float_for, working_float

if TYPE_CHECKING:
    from jtvm.var.variable import Var


@macro
def _logsumexp(fold: Fold, given: Node) -> Node:
    x = ew.cast(given, working_float(given.dtype))

    def log_of_sum(exponents: Node) -> Node:
        return ew.unary("log", reduce("add", ew.unary("exp", exponents), fold.axes, fold.shape))

    if not fold.length:
        return ew.cast(log_of_sum(x), float_for(given.dtype))
    # The shift cancels out, so no gradient goes through it. An infinite one would give NaN.
    peak = detach(reduce("maximum", x, fold.axes, fold.shape))
    shift = ew.masked_out(ew.compare("equal", ew.unary("abs", peak), math.inf), peak)
    result = ew.add(log_of_sum(ew.sub(x, broadcast(shift, x.shape, fold.axes))), shift)
    return ew.cast(result, float_for(given.dtype))


logsumexp = reduction_of(
    "logsumexp", lambda x, fold: _logsumexp((x,), fold), "`log(sum(exp(x)))`, with no overflow."
)


def normalize(input: Operand, p: float = 2, dim: Ints | None = 1, eps: float = 1e-30) -> Var:
    """`input` over its `norm` along `dim`. `eps` bounds that, or for `p=2` its square."""
    x = as_var(input)
    dtype = x._node.dtype
    wide = x.to(working_float(dtype))
    return (wide / norm(wide, p, dim, True, eps).clamp(eps)).to(float_for(dtype))
