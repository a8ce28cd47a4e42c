"""Runs a program's text in jtvm."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import jtvm as jt
from jtvm import linalg, nn
from scripts.fuzz import custom, inputs
from scripts.fuzz.program import Program


def _data(dtype: str, *description: Any) -> jt.Var:
    return jt.array(inputs.values(dtype, *description), dtype)


def scope() -> dict[str, Any]:
    return {"jt": jt, "nn": nn, "linalg": linalg, "np": np, "data": _data, "custom": custom}


def results_of(program: Program) -> list[NDArray[Any]]:
    """All that it checks, in order."""
    found: list[NDArray[Any]] = []

    def check(*values: jt.Var) -> None:
        jt.sync(values)
        found.extend(value.numpy() for value in values)

    exec(compile(program.text(), "<program>", "exec"), scope() | {"check": check})
    return found
