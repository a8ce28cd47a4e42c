"""The type of `Var.dtype`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jtvm.ir.dtypes import DTYPES, FLOATS, INTEGERS, ITEMSIZE
from jtvm.ops.creation import cast
from jtvm.var.operands import Operand
from jtvm.var.promotion import DTypeLike, dtype_name, find_dtype

if TYPE_CHECKING:
    from jtvm.var.variable import Var


class NanoString(str):
    """A dtype. It equals every spelling of itself, and calling it casts or creates a Var."""

    __slots__ = ()

    def __new__(cls, dtype: DTypeLike) -> NanoString:
        return super().__new__(cls, dtype_name(dtype))

    def __call__(self, data: Operand) -> Var:
        return cast(data, self)

    def __eq__(self, other: object) -> bool:
        return str(self) == find_dtype(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __repr__(self) -> str:
        return str(self)

    def is_float(self) -> bool:
        return str(self) in FLOATS

    is_floating_point = property(is_float)

    def is_int(self) -> bool:
        return str(self) in INTEGERS

    def is_bool(self) -> bool:
        return str(self) == "bool"

    def dsize(self) -> int:
        """The bytes of one element."""
        return ITEMSIZE[str(self)]


BY_NAME = {name: NanoString(name) for name in DTYPES}
