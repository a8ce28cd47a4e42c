"""Calls that are written for PyTorch, and mean the same here."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from jtvm.reference import evaluate
from tests.ops.checks import sample

CALLS = {
    "sum": lambda lib, f, x: (x > 0).sum(1, dtype=lib.float64),
    "mean": lambda lib, f, x: x.mean(0, dtype=lib.float64),
    "cumsum": lambda lib, f, x: (x > 0).cumsum(1, dtype=lib.int8),
    "cumprod": lambda lib, f, x: x.cumprod(1, dtype=lib.float64),
    "softmax": lambda lib, f, x: f.log_softmax(x.half(), 1, dtype=lib.float32),
    "var": lambda lib, f, x: x.var(dim=1, correction=2),
    "std": lambda lib, f, x: x.std(dim=1, correction=0),
    "amax": lambda lib, f, x: lib.amax(x, 1) - x.amin(1),
    "clip": lambda lib, f, x: lib.clip(x, -1, 1) + x.clip(min=0).neg(),
    "transpose": lambda lib, f, x: x.transpose(dim0=1, dim1=0) + x.transpose(0, dim1=1),
    "permute": lambda lib, f, x: x.permute(dims=(1, 0)),
    "ranks": lambda lib, f, x: x.topk(2).values + x.kthvalue(2, 1, True).indices,
    "squashing": lambda lib, f, x: f.sigmoid(x) + f.tanh(x) + f.logsigmoid(x),
    "bce": lambda lib, f, x: f.binary_cross_entropy(x.sigmoid(), x.cos().abs(), reduction="none"),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_value_and_dtype_are_pytorchs(name):
    data = sample(3, 5)
    (got,) = evaluate([CALLS[name](jt, nn, jt.array(data))._node])
    want = CALLS[name](torch, F, torch.tensor(data)).numpy()
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


def test_settings_that_are_no_numbers_are_named():
    with pytest.raises(ValueError, match="correction is a number, not 'n'"):
        jt.ones(3).std(correction="n")
    with pytest.raises(ValueError, match="p is a probability between 0 and 1, not None"):
        nn.Dropout(None)
