"""`array += var`, which NumPy hands to the Var just as it does `array + var`.

An `__array_ufunc__` could tell them apart, but would make a Var of `np.add(array, var)` too.
"""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable
from types import FrameType
from typing import Any

from numpy.typing import NDArray

from jtvm.var.readable import Readable

_OPERATORS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "add": ("+=", operator.iadd),
    "subtract": ("-=", operator.isub),
    "multiply": ("*=", operator.imul),
    "divide": ("/=", operator.itruediv),
    "floor_divide": ("//=", operator.ifloordiv),
    "mod": ("%=", operator.imod),
    "pow": ("**=", operator.ipow),
    "left_shift": ("<<=", operator.ilshift),
    "right_shift": (">>=", operator.irshift),
    "bitwise_and": ("&=", operator.iand),
    "bitwise_or": ("|=", operator.ior),
    "bitwise_xor": ("^=", operator.ixor),
    "matmul": ("@=", operator.imatmul),
}


def _instruction(symbol: str) -> bytes:
    code = compile(f"a {symbol} b", "", "exec")
    start = next(step.offset for step in dis.get_instructions(code) if step.argrepr == symbol)
    return code.co_code[start : start + 2]


_INSTRUCTIONS = {name: _instruction(symbol) for name, (symbol, _) in _OPERATORS.items()}


def is_augmented(name: str, caller: FrameType) -> bool:
    """Whether the caller is at the in-place form of that operator."""
    return caller.f_code.co_code.startswith(_INSTRUCTIONS[name], caller.f_lasti)


def into_array(name: str, array: NDArray[Any], var: Readable) -> Any:
    values = var.numpy()
    # There is no rank 0.
    return _OPERATORS[name][1](array, values.reshape(()) if array.ndim == 0 else values)
