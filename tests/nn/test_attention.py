import dataclasses

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.attention import MultiheadAttention
from jtvm.backends.cpu.host import host_target
from tests.kernels import compiling_for, stored, watch
from tests.nn.twins import assert_twins
from tests.ops.fused.oracle import normal

LONG = 331
FUTURE = np.triu(np.ones((3, 3), bool), 1)
PADDING = np.array([[0, 0, 0, 1, 1], [0, 1, 0, 0, 0]], bool)


def twins(**options):
    return MultiheadAttention(4, 2, **options), torch.nn.MultiheadAttention(4, 2, **options)


def test_causal_self_attention():
    def call(layer, x, mask):
        own_mask = None if isinstance(x, jt.Var) else mask
        return layer(x, x, x, attn_mask=own_mask, is_causal=True, need_weights=False)

    assert_twins(*twins(batch_first=True), [*normal((2, 3, 4)), FUTURE], call)


def test_cross_attention_with_every_option():
    def call(layer, query, key, value, padding, mask):
        return layer(query, key, value, padding, True, mask, average_attn_weights=False)

    inputs = [*normal((3, 2, 4), (5, 2, 3), (5, 2, 6)), PADDING, normal((4, 3, 5))[0] > 0.5]
    assert_twins(*twins(add_bias_kv=True, add_zero_attn=True, kdim=3, vdim=6), inputs, call)


def test_the_function_takes_keys_and_values_that_are_projected_already():
    arrays = normal((3, 2, 4), (12, 4), (4, 4), (4, 5, 2), (4, 5, 2))

    def attend(library, x, packed, out, keys, values):
        given = x, x, x, 4, 2, packed, None, None, None, False, 0.0, out, None
        return library.multi_head_attention_forward(*given, static_k=keys, static_v=values)

    ours = attend(nn, *map(jt.array, arrays))
    theirs = attend(torch.nn.functional, *map(torch.tensor, arrays))
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got.numpy(), expected, atol=1e-4)


def test_one_sequence_with_no_batch():
    def call(layer, query, memory, bias):
        return layer(query, memory, memory, attn_mask=bias)

    assert_twins(*twins(bias=False), normal((3, 4), (5, 4), (3, 5)), call)


@pytest.mark.cpu_only
@pytest.mark.parametrize("options", [{"is_causal": True}, {"attn_mask": np.tri(LONG, dtype=bool)}])
def test_the_scores_are_computed_in_blocks(options):
    q, k, v = (stored(x.astype("float32")) for x in normal(*[(2, 5, LONG, 8)] * 3))
    with compiling_for(dataclasses.replace(host_target(), threads=2)), watch() as activity:
        jt.attention.scaled_dot_product_attention(q, k, v, **options).sync(weak_sync=False)
    (plan,) = activity.plans
    assert not [n for n in plan.temporaries if plan.buffers[n].size >= 10 * LONG * LONG]


def test_mistakes():
    layer, x = nn.MultiheadAttention(4, 2), jt.ones((3, 2, 4))
    with pytest.raises(ValueError, match="3 equal groups"):
        nn.MultiheadAttention(4, 3)
    with pytest.raises(ValueError, match=r"not \[3, 2, 4\], \[3, 1, 4\]"):
        layer(x, x[:, :1], x[:, :1])
    with pytest.raises(ValueError, match=r"key_padding_mask is \[2, 3\], not \[3, 2\]"):
        layer(x, x, x, jt.zeros((3, 2)))
    with pytest.raises(TypeError, match="bool or float"):
        layer(x, x, x, attn_mask=jt.zeros((3, 3), "int32"))
    with pytest.raises(ValueError, match=r"\[5, 5\] does not broadcast"):
        nn.scaled_dot_product_attention(x, x, x, jt.zeros((5, 5)))
