"""The fully connected layers, and the embedding table."""

from __future__ import annotations

import math
from typing import Any, Self

from jtvm import init, ops
from jtvm.errors import ArgumentError, IndexingError, ShapeError
from jtvm.nn.arguments import count
from jtvm.nn.module import Module
from jtvm.ops.fused.divided_gradient import with_divided_gradient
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


def bilinear(in1: Var, in2: Var, weight: Var, bias: Var | None = None) -> Var:
    """`in1 @ weight[k] @ in2 + bias[k]` for each output `k`, over the last axes."""
    left, right, weight = as_var(in1, weight), as_var(in2, weight), as_var(weight, in1)
    batch = list(left.shape[:-1])
    if weight.shape[1:] != [left.shape[-1], right.shape[-1]] or right.shape[:-1] != batch:
        raise ShapeError(
            f"bilinear: a weight [out, a, b] takes [..., a] and [..., b], but the shapes are "
            f"{list(weight.shape)}, {list(left.shape)} and {list(right.shape)}"
        )
    outputs, rows, columns = weight.shape
    halfway = linear(right, weight.reshape([outputs * rows, columns]))
    y = (halfway.reshape([*batch, outputs, rows]) * left.unsqueeze(-2)).sum(-1)
    return y if bias is None else y + bias


class Bilinear(Module):
    """`in1 @ weight[k] @ in2 + bias[k]`. Both start uniform in `±1 / sqrt(in1_features)`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        dtype: Any = "float32",
    ) -> None:
        self.in1_features = count("Bilinear", "in1_features", in1_features)
        self.in2_features = count("Bilinear", "in2_features", in2_features)
        self.out_features = count("Bilinear", "out_features", out_features)
        shape = self.out_features, self.in1_features, self.in2_features
        bound = 1 / math.sqrt(max(self.in1_features, 1))
        self.weight = init.uniform(shape, dtype, -bound, bound)
        self.bias = init.uniform(shape[:1], dtype, -bound, bound) if bias else None

    def execute(self, in1: Var, in2: Var) -> Var:
        return bilinear(in1, in2, self.weight, self.bias)


def _padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and padding_idx not in range(-rows, rows):
        raise ArgumentError(f"Embedding: padding_idx={padding_idx} is not one of {rows} rows")
    return None if padding_idx is None else padding_idx % rows


def embedding(
    input: Var,
    weight: Var,
    padding_idx: int | None = None,
    *,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Var:
    """The rows of `weight` that the integers of `input` name: `[...]` to `[..., width]`.

    The row `padding_idx` gets no gradient. With `scale_grad_by_freq`, a row's gradient is divided
    by how often `input` names it. Gradients are dense, whatever `sparse` says.
    """
    indices, table = as_var(input, weight), as_var(weight, input)
    if len(table.shape) != 2:
        raise ShapeError(f"embedding: the weight is [rows, width], not {list(table.shape)}")
    if not indices.dtype.is_int():
        raise IndexingError(f"embedding: the indices must be integers, not {indices.dtype}")
    rows, padding = table[indices], _padding_row(padding_idx, table.shape[0])
    if padding is None and not scale_grad_by_freq:
        return rows
    positions, fixed = indices.int64() % table.shape[0], rows.detach()
    if scale_grad_by_freq:
        flat = positions.flatten()
        uses = ops.ones_like(flat, "int32").reindex_reduce(
            "add", table.shape[:1], ["@e0(i0)"], extras=[flat]
        )
        rows = with_divided_gradient(rows, uses[positions].unsqueeze(-1))
    if padding is None:
        return rows
    return ops.ternary((positions == padding).unsqueeze(-1), fixed, rows)


class Embedding(Module):
    """Looks integers `[...]` up in `weight`, giving `[..., embedding_dim]`.

    `weight` is `[num_embeddings, embedding_dim]` and starts standard normal. The row
    `padding_idx` starts as zeros, and gets no gradient.
    """

    scale_grad_by_freq = False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        dtype: Any = "float32",
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> None:
        rows = self.num_embeddings = count("Embedding", "num_embeddings", num_embeddings)
        self.embedding_dim = count("Embedding", "embedding_dim", embedding_dim)
        self.padding_idx = _padding_row(padding_idx, rows)
        if scale_grad_by_freq:
            self.scale_grad_by_freq = True
        self.weight = init.gauss((rows, self.embedding_dim), dtype)
        if self.padding_idx is not None:
            is_padding = ops.index(self.weight.shape, 0) == self.padding_idx
            self.weight = ops.ternary(is_padding, 0.0, self.weight).detach()

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None, **options: bool
    ) -> Self:
        """A layer with a copy of the table `[rows, width]`."""
        table = as_var(embeddings)
        if table.ndim != 2:
            raise ShapeError(f"Embedding: a table is [rows, width], not {list(table.shape)}")
        layer = cls(table.shape[0], table.shape[1], padding_idx, **options)
        layer.weight = table.copy().detach()
        layer.weight.requires_grad = not freeze
        return layer

    def execute(self, x: Var) -> Var:
        return embedding(
            x, self.weight, self.padding_idx, scale_grad_by_freq=self.scale_grad_by_freq
        )
