"""Tensors that are spread over the ranks, and that are used as if they were in one place."""

from jtvm.sharding.layers import embedding
from jtvm.sharding.losses import (
    binary_cross_entropy_with_logits,
    cross_entropy_loss,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from jtvm.sharding.making import from_local, grad, shard
from jtvm.sharding.placements import Placement, broadcast, partial_sum, split
from jtvm.sharding.pointwise import elementwise
from jtvm.sharding.products import linear
from jtvm.sharding.tensor import Sharded

__all__ = [
    "Placement",
    "Sharded",
    "binary_cross_entropy_with_logits",
    "broadcast",
    "cross_entropy_loss",
    "elementwise",
    "embedding",
    "from_local",
    "grad",
    "l1_loss",
    "linear",
    "mse_loss",
    "partial_sum",
    "shard",
    "smooth_l1_loss",
    "split",
]
