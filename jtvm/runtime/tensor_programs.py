"""The way from a user's tensor expression to TVM, which is imported only when one is traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jtvm.ir.tensor_program import Tensor, TensorProgram


def traced(
    name: str, function: Callable[[list[Any]], Any], inputs: Sequence[Tensor]
) -> TensorProgram:
    """What `function` returns for a list of placeholders."""
    from jtvm.schedules.reading import read_program

    return read_program(name, function, inputs)
