"""Mixed precision: the scope in which products and convolutions take 16-bit inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.errors import ArgumentError, DTypeError
from jtvm.graph import elementwise as ew
from jtvm.graph.node import Node
from jtvm.ir.dtypes import HALVES
from jtvm.ops.creation import cast
from jtvm.settings import AMP_BFLOAT16, AMP_PREFER_16, AMP_PREFER_32, flag_scope, flags
from jtvm.var.operands import Operand
from jtvm.var.promotion import DTypeLike, dtype_name

if TYPE_CHECKING:
    from jtvm.var.variable import Var

_LOWERED = HALVES | {"float32"}


def autocast(
    device_type: str | None = None, dtype: DTypeLike = None, enabled: bool = True
) -> flag_scope:
    """A scope or decorator in which products and convolutions take and give 16-bit floats.

    It holds on every device. `device_type` only picks the default dtype, as in PyTorch: bfloat16
    for "cpu", and otherwise float16.
    """
    if device_type not in (None, "cpu", "cuda"):
        raise ArgumentError(
            f'autocast: device_type is "cpu" or "cuda", not {device_type!r}; a dtype goes by dtype='
        )
    if not enabled:
        return flag_scope(amp_reg=0)
    name = dtype_name(dtype or ("bfloat16" if device_type == "cpu" else "float16"))
    if name not in HALVES:
        raise DTypeError(f"autocast: dtype is float16 or bfloat16, not {name}")
    return flag_scope(amp_reg=AMP_PREFER_16 | (AMP_BFLOAT16 if name == "bfloat16" else 0))


def autocast_dtype() -> str | None:
    """None if mixed precision is off."""
    register = flags.amp_reg
    if register & (AMP_PREFER_16 | AMP_PREFER_32) != AMP_PREFER_16:
        return None
    return "bfloat16" if register & AMP_BFLOAT16 else "float16"


def lowered(*nodes: Node) -> list[Node]:
    """The operands of a product, as mixed precision has them. It leaves float64 alone."""
    dtype = autocast_dtype()
    if dtype is None or any(node.dtype == "float64" for node in nodes):
        return list(nodes)
    return [ew.cast(node, dtype) if node.dtype in _LOWERED else node for node in nodes]


def float_auto(x: Operand) -> Var:
    """`x` in the 16-bit dtype of mixed precision, or in float32 if that is off."""
    return cast(x, autocast_dtype() or "float32")


def float_auto_(x: Var) -> Var:
    """Assign the result of `float_auto` to `x`, and return `x`."""
    return x.assign(float_auto(x))
