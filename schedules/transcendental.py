"""exp, log, tanh, sigmoid and erf as formulas that vectorise."""

from __future__ import annotations

from collections.abc import Callable

from jtvm.schedules.numbers import Share, library_call, like
from jtvm.schedules.tir import PrimExpr, tirx

FUNCTIONS: dict[str, Callable[[PrimExpr, Share], PrimExpr]] = {
    "exp": lambda x, share: library_call("exp", x),
    "log": lambda x, share: library_call("log", x),
    "tanh": lambda x, share: library_call("tanh", x),
    "erf": lambda x, share: library_call("erf", x),
    "sigmoid": lambda x, share: tirx.Div(
        like(1, x), tirx.Add(like(1, x), library_call("exp", tirx.Mul(x, like(-1, x))))
    ),
}
