import pytest
import torch

import jtvm as jt
from jtvm.gradfunctional import jvp, vjp
from tests.ops.checks import assert_close, assert_same, check_against_torch, sample


def two_outputs(x, y):
    return (x * y).sin(), x.exp().sum(0)


@pytest.mark.parametrize("name", ["vjp", "jvp"])
def test_products_and_their_gradients_match_torch(name):
    def product_by(module, join):
        def compute(x, y, *v):
            outputs, products = getattr(module, name)(two_outputs, (x, y), v, create_graph=True)
            return join([part.reshape(-1) for part in (*outputs, *products)])

        return compute

    ours = product_by(jt.gradfunctional, jt.concat)
    theirs = product_by(torch.autograd.functional, torch.cat)
    check_against_torch(
        ours, theirs, sample(3, 5), sample(5), sample(3, 5, seed=1), sample(5, seed=1)
    )


@pytest.mark.parametrize("product", [vjp, jvp])
def test_only_the_argument_is_differentiated_and_no_history_is_left(product):
    x = jt.array([3.0])
    with jt.no_grad():
        assert_close(product(lambda own: own * own * x, x)[1], 18)
    output, slope = product(lambda own: own * own * x, x)
    assert_close(output, 27)
    with jt.flag_scope(log_silent=1):
        assert_same(jt.grad(output + slope, x), 0)


def test_what_is_independent_gets_zeros_unless_strict():
    x, ones = jt.array([3.0]), (jt.ones(1), jt.ones(1))
    assert [p.item() for p in vjp(lambda a, b: 2 * a, (x, x))[1]] == [2, 0]
    assert [p.item() for p in jvp(lambda a, b: (2 * a, x, a > 0), (x, x), ones)[1]] == [2, 0, 0]
    with pytest.raises(RuntimeError, match="no output depends on input 1"):
        vjp(lambda a, b: 2 * a, (x, x), strict=True)
    with pytest.raises(RuntimeError, match="output 1 depends on no input"):
        jvp(lambda a: (2 * a, x), x, strict=True)


@pytest.mark.parametrize(("product", "expected"), [(vjp, [22, -4]), (jvp, [-10, 20])])
def test_complex_numbers_follow_pytorchs_convention(product, expected):
    z, v = jt.nn.ComplexNumber([1.0], [2.0]), jt.nn.ComplexNumber([3.0], [4.0])
    square, result = product(lambda own: own * own, z, v)
    assert_close(square.value, [[-3, 4]])
    assert_close(result.value, [expected])


def test_bad_input_is_named():
    x = jt.ones(3)
    with pytest.raises(ValueError, match="only for one output of one element"):
        vjp(jt.exp, x)
    with pytest.raises(ValueError, match=r"shapes \[\[2\]\], but the inputs have \[\[3\]\]"):
        jvp(jt.exp, x, jt.ones(2))
    with pytest.raises(TypeError, match="must be floats"):
        vjp(jt.exp, x.int32(), x)
