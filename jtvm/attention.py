"""`jt.attention`. Its names are in `nn` too."""

from jtvm.nn.dot_product_attention import scaled_dot_product_attention
from jtvm.nn.multihead_attention import MultiheadAttention, multi_head_attention_forward

__all__ = ["MultiheadAttention", "multi_head_attention_forward", "scaled_dot_product_attention"]
