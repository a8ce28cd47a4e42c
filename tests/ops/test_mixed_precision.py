import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import normal

PRODUCTS = {
    "linear": (nn.linear, torch.nn.functional.linear, [(3, 5), (4, 5), (4,)]),
    "matmul": (lambda a, b: a @ b, torch.matmul, [(3, 5), (5, 4)]),
    "conv2d": (nn.conv2d, torch.conv2d, [(1, 2, 4, 4), (3, 2, 3, 3)]),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [("linear", "float16"), ("matmul", "bfloat16"), ("conv2d", "float16")]
)
def test_products_round_as_in_torch_and_parameters_stay_wide(name, dtype):
    ours, theirs, shapes = PRODUCTS[name]
    inputs = [jt.array(a) for a in normal(*shapes)]
    twins = [torch.tensor(x.numpy(), requires_grad=True) for x in inputs]
    with jt.autocast(dtype=dtype), torch.autocast("cpu", getattr(torch, dtype)):
        y, expected = ours(*inputs), theirs(*twins)
    gradient = jt.grad(y, inputs[1])
    expected.sum().backward()
    assert (y.dtype, gradient.dtype) == (dtype, "float32")
    step = torch.finfo(expected.dtype).eps
    np.testing.assert_allclose(y.numpy().astype("float32"), expected.detach().float(), rtol=step)
    np.testing.assert_allclose(gradient.numpy(), twins[1].grad, rtol=step)
    assert (gradient.numpy().astype("float16") == gradient.numpy()).all()


def test_what_is_lowered():
    x, cube = jt.ones((4, 4)), jt.ones((2, 2, 4))
    with jt.autocast("cpu"):
        y = x @ x
        products = [
            y,
            jt.einsum("ij,jk->ik", x, x),
            jt.attention.scaled_dot_product_attention(cube, cube, cube),
            jt.bmm_transpose(cube, cube),
            nn.Conv2d(1, 2, 1)(x.reshape(1, 1, 4, 4)),
            nn.ConvTranspose(1, 2, 1)(x.reshape(1, 1, 4, 4)),
        ]
        wide = [
            x * x,
            jt.einsum("ij->i", x),
            nn.mse_loss(y, y),
            nn.softmax(y, 1),
            nn.LayerNorm(4)(y),
        ]
        wide.append(nn.cross_entropy_loss(y, jt.zeros(4, "int32")))
        wide.append(nn.ComplexNumber(x, x).fft2().real)
        with jt.autocast(enabled=False):
            wide.append(x @ x)
        assert (x.float64() @ x).dtype == "float64"
        assert (x.int32() @ x.int32()).dtype == "int32"
    assert [var.dtype for var in products] == ["bfloat16"] * len(products)
    assert [var.dtype for var in wide] == ["float32"] * len(wide)
    assert nn.mse_loss(y, y).dtype == "bfloat16"


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ({"auto_mixed_precision_level": 3}, "float32"),
        ({"auto_mixed_precision_level": 4}, "float16"),
        ({"amp_level": 6}, "float16"),
        ({"amp_reg": 2}, "float16"),
        ({"amp_reg": 3}, "float32"),
    ],
)
def test_jittors_flags(values, dtype):
    x = jt.ones((4, 4))
    with jt.flag_scope(**values):
        assert jt.flags.amp_level == jt.flags.auto_mixed_precision_level
        assert (x @ x).dtype == jt.float_auto(x.float64()).dtype == x.float_auto().dtype == dtype
        assert x.float_auto_() is x
    assert (x.dtype, jt.flags.amp_reg, jt.flags.amp_level) == (dtype, 0, 0)


def test_a_level_is_set_for_the_process(run_python):
    program = """
        import jtvm as jt
        print(jt.flags.amp_reg, jt.flags.amp_level)
        jt.flags.amp_level = 0
        print(jt.flags.amp_reg, jt.flags.auto_mixed_precision_level)
    """
    assert run_python(program, auto_mixed_precision_level=5).stdout.split() == ["18", "5", "0", "0"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jt.autocast("float16"), "goes by dtype="),
        (lambda: jt.autocast(dtype="float64"), "not float64"),
        (lambda: setattr(jt.flags, "amp_level", 7), "takes 0 to 6"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
