"""Runs a program's text in jtvm."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import jtvm as jt
from jtvm import distributions, einops, gradfunctional, init, linalg, loss3d, nn, sparse
from scripts.fuzz import custom, inputs
from scripts.fuzz.program import Program


def _data(dtype: str, *description: Any) -> jt.Var:
    return jt.array(inputs.values(dtype, *description), dtype)


def scope() -> dict[str, Any]:
    modules = custom, distributions, einops, gradfunctional, init, linalg, loss3d, nn, sparse
    named = {module.__name__.rpartition(".")[2]: module for module in modules}
    return named | {"jt": jt, "np": np, "data": _data}


def results_of(program: Program) -> list[NDArray[Any]]:
    """All that it checks, in order."""
    found: list[NDArray[Any]] = []

    def check(*values: jt.Var) -> None:
        jt.sync(values)
        found.extend(value.numpy() for value in values)

    exec(compile(program.text(), "<program>", "exec"), scope() | {"check": check})
    return found
