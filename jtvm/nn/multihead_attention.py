"""Attention with several heads and its projections, with PyTorch's arguments and parameters."""

from __future__ import annotations

from typing import Any

from jtvm import init, ops
from jtvm.errors import ArgumentError, ShapeError
from jtvm.nn.arguments import check_divisible, count
from jtvm.nn.dense import Linear
from jtvm.nn.dot_product_attention import additive, attention_weights, is_in_future, only_where
from jtvm.nn.dropout_layer import check_probability
from jtvm.nn.module import Module
from jtvm.ops.alike import zeros_beside
from jtvm.ops.fused.linear import linear
from jtvm.var import Var, as_var


class MultiheadAttention(Module):
    """`layer(query, key, value)` gives the output, and the weights `[N, L, S]` or None.

    The inputs are `[L, N, E]`, `[N, L, E]` with `batch_first`, or `[L, E]`. Unlike that of
    `scaled_dot_product_attention`, a bool mask is true where a query may *not* attend.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Any = "float32",
    ) -> None:
        name = "MultiheadAttention"
        size = self.embed_dim = count(name, "embed_dim", embed_dim, least=1)
        self.num_heads = count(name, "num_heads", num_heads, least=1)
        check_divisible(name, "embed_dim", size, self.num_heads)
        check_probability(dropout)
        self.head_dim = size // self.num_heads
        self.kdim = size if kdim is None else count(name, "kdim", kdim)
        self.vdim = size if vdim is None else count(name, "vdim", vdim)
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        is_packed = self.kdim == self.vdim == size
        self.in_proj_weight = init.xavier_uniform((3 * size, size), dtype) if is_packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_packed else init.xavier_uniform((size, width), dtype)
            for width in (size, self.kdim, self.vdim)
        )
        self.in_proj_bias = init.zero((3 * size,), dtype) if bias else None
        self.bias_k, self.bias_v = (
            init.xavier_gauss((1, 1, size), dtype) if add_bias_kv else None for _ in range(2)
        )
        self.out_proj = Linear(size, size, bias=False)
        self.out_proj.weight = self.out_proj.weight.cast(dtype).detach()
        self.out_proj.bias = init.zero((size,), dtype) if bias else None

    def execute(
        self,
        query: Var,
        key: Var,
        value: Var,
        key_padding_mask: Var | None = None,
        need_weights: bool = True,
        attn_mask: Var | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Var, Var | None]:
        return multi_head_attention_forward(
            query,
            key,
            value,
            self.embed_dim,
            self.num_heads,
            self.in_proj_weight,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout,
            self.out_proj.weight,
            self.out_proj.bias,
            self.is_train,
            key_padding_mask,
            need_weights,
            attn_mask,
            self.in_proj_weight is None,
            self.q_proj_weight,
            self.k_proj_weight,
            self.v_proj_weight,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
            batch_first=self.batch_first,
        )


def multi_head_attention_forward(
    query: Var,
    key: Var,
    value: Var,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Var | None,
    in_proj_bias: Var | None,
    bias_k: Var | None,
    bias_v: Var | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Var,
    out_proj_bias: Var | None,
    training: bool = True,
    key_padding_mask: Var | None = None,
    need_weights: bool = True,
    attn_mask: Var | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Var | None = None,
    k_proj_weight: Var | None = None,
    v_proj_weight: Var | None = None,
    static_k: Var | None = None,
    static_v: Var | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Var, Var | None]:
    """What `MultiheadAttention` computes. `is_causal` makes the mask if there is no `attn_mask`."""
    inputs = [as_var(x, out_proj_weight) for x in (query, key, value)]
    is_batched = inputs[0].ndim == 3
    _check_inputs(inputs, embed_dim_to_check, num_heads, batch_first)
    separate = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else None
    projected = _projected(inputs, in_proj_weight, separate, in_proj_bias)
    if not is_batched:
        projected = [x.unsqueeze(0) for x in projected]
    elif not batch_first:
        projected = [x.transpose(0, 1) for x in projected]
    q, k, v = (_split_heads(x, num_heads) for x in projected)
    batch, _, length, width = q.shape
    if static_k is not None:
        k = static_k.reshape([batch, num_heads, static_k.shape[1], width])
    if static_v is not None:
        v = static_v.reshape([batch, num_heads, static_v.shape[1], width])

    extras = []
    if (bias_k is None) != (bias_v is None):
        raise ArgumentError("attention: bias_k and bias_v go together")
    if bias_k is not None and bias_v is not None:
        extras.append([_split_heads(x, num_heads) for x in (bias_k, bias_v)])
    if add_zero_attn:
        extras.append([zeros_beside(k, [1])] * 2)
    frame = zeros_beside(q, [batch, num_heads, length, k.shape[2]])
    is_causal = is_causal and attn_mask is None
    if is_causal and extras:
        attn_mask, is_causal = is_in_future(frame), False
    mask = _joined_masks(attn_mask, key_padding_mask, frame)
    for pair in extras:
        k, v = (
            ops.concat([x, extra.broadcast([batch, num_heads, 1, width])], 2)
            for x, extra in zip((k, v), pair, strict=True)
        )
    if mask is not None and extras:
        mask = mask.reindex([*mask.shape[:3], k.shape[2]], ["i0", "i1", "i2", "i3"])

    weights, has_keys = attention_weights(q, k, mask, dropout_p if training else 0, is_causal, None)
    heads = only_where(has_keys, ops.matmul(weights, v))
    order = [2, 0, 1, 3] if is_batched and not batch_first else [0, 2, 1, 3]
    output = linear(heads.permute(order).reshape(inputs[0].shape), out_proj_weight, out_proj_bias)
    if not need_weights:
        return output, None
    weights = only_where(has_keys, weights)
    weights = weights.mean(1) if average_attn_weights else weights
    return output, weights if is_batched else weights.squeeze(0)


def _check_inputs(inputs: list[Var], size: int, heads: int, batch_first: bool) -> None:
    check_divisible("attention", "embed_dim", size, count("attention", "num_heads", heads, least=1))
    query, key, value = (list(x.shape) for x in inputs)
    axis = 0 if batch_first else 1
    if (
        {len(query), len(key), len(value)} not in ({2}, {3})
        or query[-1] != size
        or key[:-1] != value[:-1]
        or (len(query) == 3 and query[axis] != key[axis])
    ):
        first, others = ("N, L", "N, S") if batch_first else ("L, N", "S, N")
        raise ShapeError(
            f"attention takes a query [{first}, {size}], and a key and a value [{others}, ...], "
            f"with or without N; not {query}, {key} and {value}"
        )


def _projected(
    inputs: list[Var], packed: Var | None, separate: list[Any] | None, bias: Var | None
) -> list[Var]:
    if separate is None and packed is not None:
        if inputs[0] is inputs[1] is inputs[2]:
            return linear(inputs[0], packed, bias).chunk(3, -1)
        separate = packed.chunk(3)
    if separate is None or any(weight is None for weight in separate):
        raise ArgumentError("attention needs in_proj_weight, or all three separate weights")
    biases: list[Any] = [None] * 3 if bias is None else bias.chunk(3)
    return list(map(linear, inputs, separate, biases))


def _split_heads(x: Var, heads: int) -> Var:
    """From `[N, L, E]` to `[N, heads, L, E / heads]`."""
    batch, length, size = x.shape
    return x.reshape([batch, length, heads, size // heads]).transpose(1, 2)


def _joined_masks(attn_mask: Var | None, padding: Var | None, scores: Var) -> Var | None:
    """What is added to the scores `[N, heads, L, S]`."""
    batch, heads, length, keys = scores.shape
    masks = []
    if attn_mask is not None:
        mask = as_var(attn_mask, scores)
        if mask.shape not in ([length, keys], [batch * heads, length, keys]):
            raise ShapeError(
                f"attention: attn_mask is {[length, keys]} or {[batch * heads, length, keys]}, "
                f"not {list(mask.shape)}"
            )
        masks.append(mask.reshape([1, 1, length, keys] if mask.ndim == 2 else scores.shape))
    if padding is not None:
        mask = as_var(padding, scores)
        if mask.shape != [batch, keys] and (batch, mask.shape) != (1, [keys]):
            raise ShapeError(
                f"attention: key_padding_mask is {[batch, keys]}, not {list(mask.shape)}"
            )
        masks.append(mask.reshape([batch, 1, 1, keys]))
    terms = [additive(m.logical_not() if m.dtype.is_bool() else m, scores) for m in masks]
    return sum(terms[1:], terms[0]) if terms else None
