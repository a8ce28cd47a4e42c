import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn

SPECIAL = np.array([0, 6, -1, 1e-9, -1e-9, -30, 30, 500, -500, np.inf, -np.inf, np.nan], "float32")
FINITE = np.isfinite(SPECIAL)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nn.relu6, F.relu6),
        (nn.Leaky_relu(negative_slope=0.01), F.leaky_relu),
        (nn.elu, F.elu),
        (nn.softplus, F.softplus),
        (jt.Var.log_sigmoid, F.logsigmoid),
    ],
)
def test_corners_and_tails_keep_their_digits(ours, theirs):
    x, tensor = jt.array(SPECIAL), torch.tensor(SPECIAL, dtype=torch.float64, requires_grad=True)
    y, expected = ours(x), theirs(tensor)
    expected.sum().backward()
    values, slopes = jt.fetch_sync([y, jt.grad(y, x)])
    np.testing.assert_allclose(values, expected.detach(), rtol=1e-5, atol=1e-35)
    np.testing.assert_allclose(slopes[FINITE], tensor.grad[FINITE], rtol=1e-5, atol=1e-35)


def test_mistakes():
    x = jt.ones((2, 3))
    with pytest.raises(ValueError, match=r"one for each channel.*\[4\]"):
        nn.PReLU(4)(x)
    with pytest.raises(ValueError, match="above max_val"):
        nn.hardtanh(x, 2, 1)
    with pytest.raises(ValueError, match="alpha must be a number"):
        nn.elu(x, "1")
    with pytest.raises(ValueError, match="'none' or 'tanh'"):
        nn.gelu(x, "fast")
