"""`check_kernels` and `check_nan` on a GPU."""

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.errors import CheckError
from tests.kernels import miscompiling, swapping


def test_a_step_passes_both_checks_and_is_taken_once(on_gpu):
    x, w = np.random.default_rng(0).normal(size=(2, 16, 16)).astype("float32")
    weight = jt.array(w)
    with jt.flag_scope(check_kernels=1, check_nan=1, cuda_allow_tf32=1):
        nn.SGD([weight], lr=0.5).step((jt.array(x) @ weight).sum())
    np.testing.assert_allclose(weight.numpy(), w - 0.5 * x.sum(0)[:, None], atol=0.02)


def test_a_wrong_kernel_and_a_nan_are_found(on_gpu):
    x = jt.array([4.0, -1.0])
    wrong = miscompiling(swapping("subtract", "add"))
    with (
        jt.flag_scope(check_kernels=1),
        wrong,
        pytest.raises(CheckError, match="6 and should be 2"),
    ):
        (x - 2).sync()
    with jt.flag_scope(check_nan=1), pytest.raises(CheckError, match="`log`"):
        (x.log() - 2).sync()
