import pytest
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import check, normal


@pytest.mark.parametrize("batch", [(), (1,), (13,), (2, 3), (0,)])
def test_matches_torch(batch):
    check(nn.linear, F.linear, normal((*batch, 7), (5, 7), (5,)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_dtypes_without_a_bias(dtype):
    check(nn.linear, F.linear, normal((3, 7), (5, 7)), dtype=dtype)


def test_operands_are_promoted():
    assert nn.linear(jt.ones((2, 3), "uint8"), jt.ones((4, 3))).dtype == "float32"
    exact = nn.linear(jt.array([[2**30 + 1]]), jt.ones((1, 1), "int8"))
    assert (exact.dtype, exact.item()) == ("int32", 2**30 + 1)
    assert nn.linear(jt.ones((2, 3), "float64"), jt.ones((4, 3))).dtype == "float64"


def test_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match=r"\[2, 3\] has 3 features.*\[4, 5\]"):
        nn.linear(jt.ones((2, 3)), jt.ones((4, 5)))
    with pytest.raises(ValueError, match=r"bias needs shape \[4\], not \[3\]"):
        nn.linear(jt.ones((2, 3)), jt.ones((4, 3)), jt.ones((3,)))
