import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import check, normal


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    ("shape", "dim", "order"), [((3, 17), -1, 2), ((5, 3, 7), 1, 1), ((9,), 0, 1), ((1, 1), 1, 1)]
)
def test_matches_torch(name, shape, dim, order):
    ours, theirs = getattr(nn, name), getattr(torch, name)
    check(lambda x: ours(x, dim), lambda x: theirs(x, dim), normal(shape), order)


@pytest.mark.parametrize("dim", [None, (0, -1)])
def test_over_all_elements(dim):
    check(
        lambda x: nn.softmax(x, dim),
        lambda x: x.flatten().softmax(0).reshape(3, 5),
        normal((3, 5)),
    )


def test_large_and_masked_scores():
    scores = np.array([[1e4, 1e4 - 1, -np.inf], [-1e4, -np.inf, -np.inf]])
    check(lambda x: nn.softmax(x, 1), lambda x: x.softmax(1), [scores])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty(shape):
    check(lambda x: nn.softmax(x, 1), lambda x: x.softmax(1), normal(shape))


@pytest.mark.parametrize("dim", [2, -3, (1, -1)])
def test_bad_axis(dim):
    with pytest.raises(ValueError, match=r"shape \[2, 3\]"):
        nn.softmax(jt.ones((2, 3)), dim)
