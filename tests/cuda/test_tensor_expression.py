import numpy as np
import torch.nn.functional as F

import jtvm as jt
from tests.ops.checks import assert_close, check_against_torch, sample
from tests.ops.test_tensor_expression import convolve, lookup


def test_a_tensor_expression_and_its_gradients_run_on_a_gpu(on_gpu):
    check_against_torch(
        convolve, lambda x, w: F.conv1d(x, w, padding=1), sample(2, 3, 9), sample(4, 3, 3)
    )
    table = sample(3, 5)
    rows = lookup(jt.array(table), np.array([2, -1], "int32"))
    assert_close(rows, [table[2] * table[2, 0], np.zeros(5)])
    assert rows._node.buffer.gpu
