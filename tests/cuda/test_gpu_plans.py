"""What the compiler makes of whole steps for a GPU."""

from unittest import mock

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from jtvm.ir.dtypes import NUMPY
from jtvm.ir.kernel import Load
from jtvm.runtime import executable
from jtvm.schedules.cuda.relay.convolution import PackedConvolution
from jtvm.schedules.cuda.relay.staging import staging_of
from jtvm.schedules.cuda.relay.tensors import AMPERE
from jtvm.schedules.patterns.calls import call_of
from scripts.benchmark.in_jtvm import ResidualBlock, TransformerBlock
from scripts.benchmark.workloads import GPT_TOKENS
from tests.cuda.relaying import assert_close, rounded, running, torch_answers
from tests.kernels import stored

pytestmark = pytest.mark.usefixtures("on_gpu", "nothing_pending")


class Planned(Exception):
    pass


def ones(*shape, dtype="float32"):
    return stored(np.ones(shape, NUMPY[dtype]))


def step_of(layer, x):
    """The kernels of the gradients of the layer's parameters and its input. None is compiled."""
    parameters = [x]
    for parameter in layer.parameters():
        is_trained = not parameter.is_stop_grad()
        parameter.assign(ones(*parameter.shape, dtype=str(x.dtype)))
        parameters += [parameter] * is_trained
    y = layer(x)
    gradients = jt.grad((y * y).sum(), parameters)
    del y
    kernels = []

    def stop(uses, *_):
        kernels.extend(use.kernel for use in uses)
        raise Planned

    with mock.patch.object(executable, "choose_schedules", stop), pytest.raises(Planned):
        jt.sync(gradients, weak_sync=False)
    return kernels


def calls_in(kernels):
    return [staging_of(kernel, AMPERE) for kernel in kernels if call_of(kernel)]


def is_copy(kernel):
    return all(isinstance(value, Load) for value in kernel.values)


def large_dtypes(kernels, size):
    return {x.dtype for kernel in kernels for x in kernel.operands if x.size >= size} - {"bool"}


@pytest.mark.parametrize(
    ("dtype", "tf32", "has_channels_last"),
    [("float32", 0, False), ("float32", 1, True), ("bfloat16", 0, True)],
)
def test_one_format_spreads_through_residual_blocks(dtype, tf32, has_channels_last):
    blocks = nn.Sequential(ResidualBlock(8, 16, 2), ResidualBlock(16, 16, 1))
    with jt.flag_scope(cuda_allow_tf32=tf32):
        kernels = step_of(blocks, ones(32, 8, 24, 24, dtype=dtype))
    calls = calls_in(kernels)
    assert len(calls) == 15
    assert not any(call.before or call.after for call in calls)
    assert all(isinstance(call.operation, PackedConvolution) for call in calls)
    assert {call.operation.has_channels_last for call in calls} == {has_channels_last}
    # The input and four 3x3 filters are moved once each, whichever calls read them.
    assert sum(map(is_copy, kernels)) == 5 * has_channels_last
    assert large_dtypes(kernels, 32 * 16 * 12 * 12) == {dtype}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_transformer_block_copies_nothing_and_stores_nothing_widened(dtype):
    x = ones(2, GPT_TOKENS, 64, dtype=dtype)
    kernels = step_of(TransformerBlock(64), x)
    calls = calls_in(kernels)
    assert len(calls) == 18
    assert not any(call.before or call.after for call in calls)
    assert not any(map(is_copy, kernels))
    assert large_dtypes(kernels, x.numel()) == {dtype}
    # The scores are read by one kernel on the way forward, and one on the way back.
    scores = 2 * 4 * GPT_TOKENS**2
    over_scores = [k for k in kernels if not call_of(k) and large_dtypes([k], scores)]
    assert len(over_scores) == 2


def test_filters_move_to_channels_last_once():
    x, layer = rounded(2, 8, 6, 6, dtype="float16"), nn.Conv2d(8, 8, 3, bias=False)
    w = rounded(8, 8, 3, 3, dtype="float16")
    layer.weight.assign(stored(w))
    layer.eval()
    with running() as relayed:
        y = layer(stored(x)).sync()
    # Only the image is copied.
    assert len(relayed.schedules) == 2
    assert_close(y, torch_answers(torch.nn.functional.conv2d, [x, w])[1][0])
    np.testing.assert_array_equal(layer.weight.numpy(), w)


def test_trained_filters_take_the_format_of_their_gradient():
    layer = nn.Conv2d(8, 8, 3, bias=False)
    layer.weight.assign(ones(8, 8, 3, 3, dtype="float16"))
    optimizer, x = jt.optim.SGD(layer.parameters(), lr=0.125), ones(2, 8, 4, 4, dtype="float16")
    with running() as relayed:
        optimizer.step((layer(x) * ones(2, 8, 2, 2, dtype="float16")).sum())
    assert relayed.copies == 0
    assert {x.has_channels_last for x in relayed.operations} == {True}
    # The one update walks the weight and its gradient in the same order.
    assert len(relayed.schedules[-1].kernel.extents) == 1
    np.testing.assert_array_equal(layer.weight.numpy(), np.zeros((8, 8, 3, 3)))
