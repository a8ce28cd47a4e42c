"""Scaled dot-product attention: matmul, softmax, matmul, which the compiler runs in blocks."""

from __future__ import annotations

import math

from jtvm import ops
from jtvm.errors import DTypeError, ShapeError
from jtvm.nn.dropout_layer import dropout
from jtvm.ops.alike import zeros_beside
from jtvm.ops.fused.softmax import softmax
from jtvm.ops.mixed_precision import autocast_dtype
from jtvm.var import Var, as_var


def scaled_dot_product_attention(
    query: Var,
    key: Var,
    value: Var,
    attn_mask: Var | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Var:
    """`softmax(query @ key.T * scale + mask) @ value`, from `[..., L, E]` over `[..., S, E]`.

    A bool mask is true where a query may attend, and a float one is added. `is_causal` lets query
    `i` see the keys up to `i`. A query with no key gives zeros. With `enable_gqa`, the key and the
    value may have fewer heads on axis -3.
    """
    query, key, value = as_var(query, key), as_var(key, query), as_var(value, query)
    shapes = f"the query {list(query.shape)}, key {list(key.shape)} and value {list(value.shape)}"
    if (
        min(query.ndim, key.ndim, value.ndim) < (3 if enable_gqa else 2)
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
    ):
        raise ShapeError(f"attention: {shapes} are not [..., L, E], [..., S, E] and [..., S, V]")
    if enable_gqa:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    weights, has_keys = attention_weights(query, key, attn_mask, dropout_p, is_causal, scale)
    return only_where(has_keys, ops.matmul(weights, value))


def attention_weights(
    query: Var, key: Var, mask: Var | None, dropout_p: float, is_causal: bool, scale: float | None
) -> tuple[Var, Var | None]:
    """The weights, and with a mask which rows have a key. The others' weights mean nothing."""
    if scale is None:
        scale = 1 / math.sqrt(max(query.shape[-1], 1))
    if (autocast_dtype() or query.dtype) == "float16":
        # The product could overflow before it is scaled.
        scores = ops.matmul_transpose(query * scale, key)
    else:
        scores = ops.matmul_transpose(query, key) * scale
    has_keys = None
    if mask is not None:
        bias = additive(_fitting(as_var(mask, scores), scores), scores)
        if is_causal:
            bias = ops.ternary(is_in_future(scores), -math.inf, bias)
        # The mask alone tells the rows that would be NaN, which keeps the scores to one pass.
        has_keys = (bias != -math.inf).any(-1, keepdims=True)
        scores = scores + ops.ternary(has_keys, bias, 0.0)
    elif is_causal:
        scores = ops.ternary(is_in_future(scores), -math.inf, scores)
    return dropout(softmax(scores, -1), dropout_p, is_train=True), has_keys


def only_where(has_keys: Var | None, rows: Var) -> Var:
    return rows if has_keys is None else ops.ternary(has_keys, rows, 0.0)


def is_in_future(scores: Var) -> Var:
    frame = zeros_beside(scores, scores.shape[-2:])
    return frame.index(1) > frame.index(0)


def additive(mask: Var, like: Var) -> Var:
    """A mask as what is added to the scores. A bool one is true where a query may attend."""
    if mask.dtype.is_bool():
        return ops.ternary(mask, 0.0, -math.inf).cast(like.dtype)
    if not mask.dtype.is_float():
        raise DTypeError(f"attention: a mask is bool or float, not {mask.dtype}")
    return mask.cast(like.dtype)


def _fitting(mask: Var, scores: Var) -> Var:
    pairs = zip(list(mask.shape)[::-1], list(scores.shape)[::-1], strict=False)
    if mask.ndim > scores.ndim or any(own not in (1, full) for own, full in pairs):
        raise ShapeError(
            f"attention: a mask of shape {list(mask.shape)} does not broadcast to the scores, "
            f"which are {list(scores.shape)}"
        )
    return mask


def _repeat_heads(x: Var, heads: int) -> Var:
    *batch, own, length, width = x.shape
    if not own or heads % own:
        raise ShapeError(f"attention: {heads} heads of the query do not share {own} evenly")
    repeated = x.broadcast([*batch, own, heads // own, length, width], [len(batch) + 1])
    return repeated.reshape([*batch, heads, length, width])
