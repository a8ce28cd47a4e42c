"""`Var`, the user's handle on a node, and the ways between the two."""

from jtvm.var.handle import node_of, wrap
from jtvm.var.nano_string import NanoString
from jtvm.var.nano_vector import NanoVector
from jtvm.var.operands import Operand, as_var
from jtvm.var.variable import Var

__all__ = ["NanoString", "NanoVector", "Operand", "Var", "as_var", "node_of", "wrap"]
