import numpy as np
import pytest
import torch

import jtvm as jt
from tests.ops.checks import assert_same, check_against_torch, sample


def test_where_selects_and_broadcasts_all_three():
    mask = sample(3, 1, 1) > 0
    check_against_torch(
        lambda a, b: jt.where(mask, a, b),
        lambda a, b: torch.where(torch.tensor(mask), a, b),
        sample(5, 1),
        sample(7),
    )


def test_ternary_promotes_its_values():
    assert_same(jt.ternary([1.5, 0], 1, 0), [1, 0], "int32")
    assert_same(jt.ternary([True, False], jt.array([1, 2]), 0.5), [1, 0.5], "float32")
    assert_same(jt.where([True, False], jt.float16([1, 2]), -np.inf), [1, -np.inf], "float16")


@pytest.mark.parametrize("threshold", [0, 5])
def test_indices_of_nonzero_elements(threshold):
    data = sample(3, 5)
    mask = jt.array(data) > threshold
    for ours, theirs in zip(jt.where(mask), np.where(data > threshold), strict=True):
        assert_same(ours, theirs, "int32")
    assert_same(mask.nonzero(), np.argwhere(data > threshold), "int32")


@pytest.mark.parametrize("bounds", [(-1, 1), (None, 0.5), (0, None), (1, -1)])
def test_clamp(bounds):
    data = np.array([-2, -1, 0, 0.25, 0.5, 1, 2], "float32")
    check_against_torch(lambda x: x.clamp(*bounds), lambda x: x.clamp(*bounds), data)


def test_clamp_keeps_nan_and_integers():
    assert_same(jt.clamp([np.nan, 3.0], min=0, max=1), [np.nan, 1])
    assert_same(jt.clamp([-5, 5], min_v=0), [0, 5], "int32")


def test_masked_fill():
    mask = sample(5) > 0
    check_against_torch(
        lambda x: x.masked_fill(mask, 7),
        lambda x: x.masked_fill(torch.tensor(mask), 7),
        sample(3, 5),
    )
    assert_same(jt.array([1, 2]).masked_fill([True, False], 7.9), [7, 2], "int32")


def test_mistakes_raise_at_the_call():
    with pytest.raises(ValueError, match=r"\[2\] and \[3\]"):
        jt.where([True, False], jt.zeros(3), 0)
    with pytest.raises(ValueError, match="both x and y"):
        jt.where([True], 1)


def test_where_gives_indices_of_the_dtype_asked_for():
    assert_same(jt.where(jt.array([0, 3, 1]), dtype="int64")[0], [1, 2], "int64")


def test_a_bound_of_nan_propagates():
    assert_same(jt.clamp([1.0, 3.0], [np.nan, 0], 2), [np.nan, 2])
    assert_same(jt.clamp([1.0], max=np.nan), [np.nan])


def test_the_method_where_takes_its_mask_first_or_second():
    mask, x, y = jt.array([True, False]), jt.array([0.0, 2.0]), jt.array([3.0, 4.0])
    assert_same(mask.where(x, y), [0, 4])
    assert_same(x.where(mask, y), [0, 4])
    assert_same(x.where(y, 7), [7, 4])
