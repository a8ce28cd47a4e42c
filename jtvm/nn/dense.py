"""The fully connected layer, and the embedding table."""

from __future__ import annotations

import math
from typing import Any

from jtvm import init, ops
from jtvm.errors import ArgumentError, IndexingError, ShapeError
from jtvm.nn.arguments import count
from jtvm.nn.module import Module
from jtvm.ops.fused.linear import linear
from jtvm.var import Var, as_var


def initial_bias(size: int, weight: Var) -> Var:
    """Uniform within the bound that `init.invariant_uniform` gives the weight."""
    bound = 1 / math.sqrt(max(math.prod(weight.shape[1:]), 1))
    return init.uniform((size,), "float32", -bound, bound)


class Linear(Module):
    """`x @ weight.T + bias`, from `[..., in_features]` to `[..., out_features]`.

    `weight` is `[out_features, in_features]`. Both start uniform in `±1 / sqrt(in_features)`.
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = count("Linear", "in_features", in_features)
        self.out_features = count("Linear", "out_features", out_features)
        self.weight = init.invariant_uniform((self.out_features, self.in_features))
        self.bias = initial_bias(self.out_features, self.weight) if bias else None

    def execute(self, x: Var) -> Var:
        return linear(x, self.weight, self.bias)


def embedding(input: Var, weight: Var) -> Var:
    """The rows of `weight` that the integers of `input` name: `[...]` to `[..., width]`."""
    indices, table = as_var(input, weight), as_var(weight, input)
    if len(table.shape) != 2:
        raise ShapeError(f"embedding: the weight is [rows, width], not {list(table.shape)}")
    if not indices.dtype.is_int():
        raise IndexingError(f"embedding: the indices must be integers, not {indices.dtype}")
    return table[indices]


class Embedding(Module):
    """Looks integers `[...]` up in `weight`, giving `[..., embedding_dim]`.

    `weight` is `[num_embeddings, embedding_dim]` and starts standard normal. The row
    `padding_idx` starts as zeros, and gets no gradient.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        dtype: Any = "float32",
    ) -> None:
        rows = self.num_embeddings = count("Embedding", "num_embeddings", num_embeddings)
        self.embedding_dim = count("Embedding", "embedding_dim", embedding_dim)
        if padding_idx is not None and padding_idx not in range(-rows, rows):
            raise ArgumentError(f"Embedding: padding_idx={padding_idx} is not one of {rows} rows")
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        self.weight = init.gauss((rows, self.embedding_dim), dtype)
        if self.padding_idx is not None:
            is_padding = ops.index(self.weight.shape, 0) == self.padding_idx
            self.weight = ops.ternary(is_padding, 0.0, self.weight).detach()

    def execute(self, x: Var) -> Var:
        rows = embedding(x, self.weight)
        if self.padding_idx is None:
            return rows
        is_padding = as_var(x, rows).int64() % self.num_embeddings == self.padding_idx
        return ops.ternary(is_padding.unsqueeze(-1), rows.detach(), rows)
