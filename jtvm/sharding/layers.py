"""The functions of `nn` that have weights, for sharded ones."""

from __future__ import annotations

from typing import Any

from jtvm.sharding.pointwise import first_sharded
from jtvm.sharding.products import matmul
from jtvm.sharding.tensor import Sharded


def linear(x: Any, weight: Any, bias: Any = None) -> Sharded:
    """`x @ weight.T + bias`, for a `weight` of `[out, in]`."""
    first = first_sharded("linear", (x, weight, bias))
    product = matmul(x, first._lifted(weight).transpose())
    return product if bias is None else product + bias


def embedding(input: Any, weight: Any) -> Sharded:
    """The rows of `weight` that `input` names."""
    return first_sharded("embedding", (input, weight))._lifted(weight).index_select(0, input)
