import copy

import numpy as np
import pytest

import jtvm as jt
from jtvm import einops, nn
from jtvm.einops.layers.jittor import EinMix, Rearrange, Reduce
from tests.ops.checks import assert_close, assert_same

DATA = np.arange(24, dtype="float32").reshape(2, 3, 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: einops.rearrange(x, "a b (c d) -> c (b a) d", c=2),
        lambda x: einops.rearrange(x[0], "a b -> b a"),
        lambda x: einops.rearrange([x, x], "n a b c -> a b (c n)"),
        lambda x: einops.reduce(x, "a b c -> c a", "mean"),
        lambda x: einops.reduce(x, "... ->", "max"),
        lambda x: einops.repeat(x, "a b c -> a (b n) 1 c m", n=2, m=3),
        lambda x: einops.einsum(x, x, "a row c, a column c -> row column"),
        lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "a * c"), "a * c")[1],
    ],
)
def test_vars_give_what_arrays_do(call):
    assert_same(call(jt.array(DATA)), call(DATA))


def test_shapes_values_and_errors():
    x = jt.array(DATA)
    assert einops.parse_shape(x, "a _ c") == {"a": 2, "c": 4}
    np.testing.assert_array_equal(einops.asnumpy(x), DATA)
    with pytest.raises(einops.EinopsError):
        einops.rearrange(x, "a b -> b a")


def test_layers_are_modules_that_can_be_copied_and_replayed():
    mix = EinMix("a (b c) -> a (d c)", weight_shape="b d", bias_shape="d", b=3, d=2)
    model = nn.Sequential(Rearrange("a b c -> a (b c)"), mix, Reduce("a n -> n", "sum"))
    assert [name for name, _ in model.named_parameters()] == ["1.weight", "1.bias"]
    expected = np.einsum("abc,bd->dc", DATA, mix.weight.numpy()) + 2 * mix.bias.numpy()[0]
    replayed = jt.jit(copy.deepcopy(model))
    for _ in range(4):
        assert_close(replayed(jt.array(DATA)), expected.ravel())
    assert_close(jt.grad(model(jt.array(DATA)), mix.weight), DATA.sum((0, 2))[:, None].repeat(2, 1))
