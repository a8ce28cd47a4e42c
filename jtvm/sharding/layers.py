"""An embedding table whose weights are sharded."""

from __future__ import annotations

from typing import Any

from jtvm.sharding.pointwise import first_sharded
from jtvm.sharding.tensor import Sharded


def embedding(input: Any, weight: Any) -> Sharded:
    """The rows of `weight` that `input` names."""
    return first_sharded("embedding", (input, weight))._lifted(weight).index_select(0, input)
