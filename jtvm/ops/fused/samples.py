"""One image with no batch axis, which PyTorch's layers take too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from jtvm.var import Var, as_var

Result = TypeVar("Result")


def as_batch_of_one(function: Callable[..., Result], *inputs: Var) -> Result:
    """The result or results of a function of batches, for inputs that lack that axis."""
    result: Any = function(*(as_var(x).unsqueeze(0) for x in inputs))
    if isinstance(result, tuple):
        return cast(Result, tuple(part.squeeze(0) for part in result))
    return cast(Result, result.squeeze(0))
