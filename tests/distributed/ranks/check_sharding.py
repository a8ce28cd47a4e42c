"""Every operator, from every placement, against the same operator on whole Vars."""

import copy
import itertools

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn, sharding
from jtvm.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from jtvm.sharding import broadcast, from_local, partial_sum, shard, split

RANK, SIZE = jt.rank, jt.world_size
# Three rows leave the fourth rank none, and five columns divide among no number of ranks.
PLACEMENTS = [broadcast, partial_sum, split(0), split(1)]
PAIRS = list(itertools.product(PLACEMENTS, repeat=2))


@pytest.fixture(autouse=True)
def _in_numpy(monkeypatch):
    """It is placements that are tested here, and compiling each piece would take minutes."""
    from tests.distributed.uncompiled import compute_in_numpy

    compute_in_numpy(monkeypatch)


def data(*shape, salt=0):
    return np.random.default_rng([salt, *shape]).normal(size=shape).astype("float32")


def placed(array, placement):
    """Built from its parts in NumPy. Each rank has a term of a partial sum."""
    if placement == partial_sum:
        terms = np.random.default_rng(1).integers(-2, 3, (SIZE, *array.shape)).astype(array.dtype)
        terms[0] += array - terms.sum(0)
        return from_local(terms[RANK], placement)
    if placement.is_split:
        return from_local(np.array_split(array, SIZE, placement.axis)[RANK], placement)
    return from_local(array, placement)


def close(got, want):
    np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-4, atol=1e-4, strict=True)


def check(function, arrays, placements, plain=None):
    """The values, and the gradients of the floats. It gives the result's placement."""
    wholes, parts = list(map(jt.array, arrays)), list(map(placed, arrays, placements))
    want, got = (plain or function)(*wholes), function(*parts)
    assert got.shape == tuple(want.shape)
    close(got, want)
    if want.dtype.is_float():
        weights = data(*want.shape, salt=9)
        floats = [n for n, array in enumerate(arrays) if array.dtype == "float32"]
        expected = jt.grad(want * weights, [wholes[n] for n in floats])
        found = sharding.grad(got * weights, [parts[n] for n in floats])
        for gradient, wanted in zip(found, expected, strict=True):
            close(gradient, wanted)
    return got.placement


@pytest.mark.parametrize(("source", "target"), PAIRS, ids=str)
def test_conversions(source, target):
    array = data(3, 5)
    assert check(lambda x: x.to(target), [array], [source], lambda x: x * 1) == target
    if target.is_split:
        own = np.array_split(array, SIZE, target.axis)[RANK]
        np.testing.assert_allclose(placed(array, source).to_local(target).numpy(), own, atol=1e-5)


def test_pieces_of_chosen_sizes():
    sizes = [0, *[1] * (SIZE - 2), 7 - SIZE]
    for source in PLACEMENTS:
        check(lambda x: x.to(split(-1, sizes)) + x, [data(3, 5)], [source], lambda x: 2 * x)
    assert shard(data(3, 5), split(1, sizes)).local.shape == [3, sizes[RANK]]


def test_gradients_reach_the_vars_that_a_tensor_was_made_of():
    own = jt.array([float(RANK)] * (RANK + 1))
    whole = from_local(own, split(0)).sqr().to_local(broadcast)
    assert whole.tolist() == [r * r for r in range(SIZE) for _ in range(r + 1)]
    assert jt.grad(whole, own).tolist() == [2 * RANK * SIZE] * (RANK + 1)


@pytest.mark.parametrize("placements", PAIRS, ids=str)
def test_elementwise(placements):
    splits = [placement for placement in placements if placement.is_split]
    result = check(
        lambda a, b: (a * b).tanh() / 3 - 1, [data(3, 5), data(3, 5, salt=1)], placements
    )
    assert result == (splits[0] if splits else broadcast)
    check(lambda a, b: 2 * a - b.maximum(a), [data(3, 1), data(1, 5)], placements)
    check(lambda a, b: a < b, [data(2, 3, 5), data(3, 5)], placements)


def test_linear_operators_keep_a_partial_sum():
    arrays = [data(3, 5), data(3, 5, salt=1)]
    assert check(lambda a, b: (2 * a - b / 4).sum(0), arrays, [partial_sum] * 2) == partial_sum
    assert (shard([1.0], partial_sum) * float("inf")).item() == float("inf")


@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "min", "var", "logsumexp"])
def test_reductions(name, placement):
    for dim, keepdims in [(None, False), (0, False), (1, True)]:
        check(lambda x: getattr(x, name)(dim, keepdims=keepdims), [data(3, 5)], [placement])  # noqa: B023


def test_the_placements_of_reductions():
    x = shard(data(3, 5, 2), split(1))
    found = [x.sum(0), x.sum(0, True), x.mean(1), x.max(1), x.max(2), x.sum()]
    wanted = [split(0), split(1), partial_sum, broadcast, split(1), partial_sum]
    assert [each.placement for each in found] == wanted


def test_ties_share_the_gradient_of_a_maximum():
    check(lambda x: x.max(), [np.array([[2, 2, 1], [0, 1, 1], [2, 0, 0]], "float32")], [split(0)])


@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
def test_softmax_and_reshaping(placement):
    check(lambda x: x.softmax(1) + (x * 50).log_softmax(0), [data(3, 5)], [placement])
    check(lambda x: x.reshape(3, 2, 2, 2).transpose(0, 2).reshape(-1), [data(3, 8)], [placement])


@pytest.mark.parametrize("placements", PAIRS, ids=str)
def test_gathers(placements):
    indices = np.array([[4, -1, 0], [2, 2, 1], [-5, 3, 3]], "int32")
    check(lambda x, i: x.gather(1, i), [data(3, 5), indices], placements)
    check(lambda x, i: x.gather(1, i), [data(4, 5), indices], placements)
    check(lambda x, i: x.index_select(1, i), [data(3, 5), indices], placements)
    check(sharding.embedding, [indices % 5, data(5, 3)], placements, nn.embedding)


@pytest.mark.parametrize("placements", PAIRS, ids=str)
def test_matmul(placements):
    check(lambda a, b: a @ b, [data(3, 5), data(5, 6)], placements)
    check(lambda a, b: a @ b, [data(3, 2, 5), data(3, 5, 2)], placements)
    check(lambda a, b: a @ b, [data(1, 2, 5), data(3, 5, 2)], placements)
    check(lambda a, b: a @ b.sum(1) + (a.sum(0) @ b).sum(), [data(3, 5), data(5, 6)], placements)


def test_the_placements_of_products():
    a, b = data(3, 5), data(5, 6)
    found = [
        shard(a, split(0)) @ b,
        a @ shard(b, split(1)),
        shard(a, split(1)) @ shard(b, split(0)),
    ]
    assert [each.placement for each in found] == [split(0), split(1), partial_sum]


@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
def test_losses(placement):
    for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits"):
        arrays = [data(3, 5), abs(data(3, 5, salt=1)) / 4]
        check(getattr(sharding, name), arrays, [placement, split(0)], getattr(nn, name))
    weight = abs(data(5))
    for settings in [(), (weight, 2), (None, 2, "none"), (weight, None, "sum")]:
        check(
            lambda x, y: sharding.cross_entropy_loss(x, y, *settings),  # noqa: B023
            [data(3, 5), np.array([4, 2, 0], "int32")],
            [placement, split(0)],
            lambda x, y: nn.cross_entropy_loss(x, y, *settings),  # noqa: B023
        )


def test_functions_of_vars_hand_over():
    left = jt.array(data(2, 3))
    activations = nn.Sequential(nn.GELU(), nn.LeakyReLU(), nn.ReLU6(), nn.SiLU(), nn.Tanh())
    found = check(lambda x: activations(left[:, :1] - nn.relu(left @ x)), [data(3, 5)], [split(1)])
    assert found == split(1)


def test_a_label_of_minus_100_is_ignored():
    arrays = [data(3, 5), np.array([4, -100, 0], "int32")]
    check(sharding.cross_entropy_loss, arrays, [split(1), split(0)], nn.cross_entropy_loss)


class Layer(nn.Module):
    def __init__(self, weight):
        self.weight, self.bias = weight, jt.zeros(5)

    def execute(self, x):
        return nn.linear(x, self.weight, self.bias).sqr().mean()


def test_a_copy_of_a_module_trains_under_a_scaler():
    def trained(weight, alone):
        layer = copy.deepcopy(Layer(weight)).float64()
        optimizer, scaler = nn.SGD(layer.parameters(), 0.1), jt.amp.GradScaler(4)
        # In the first step, only one rank's gradient overflows.
        poisons = iter([np.inf if alone or RANK == 1 else 0, 0])
        (layer.weight if alone else layer.weight.local).register_hook(lambda g: g + next(poisons))
        for _ in range(2):
            optimizer.backward(scaler.scale(layer(jt.array(data(2, 3)))))
            scaler.unscale_(optimizer)
            optimizer.clip_grad_norm(0.1)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 2
        return layer

    with jt.single_process_scope():
        want = trained(jt.array(data(5, 3)), True)
    got = trained(shard(data(5, 3), split(0)), False)
    close(got.weight, want.weight)
    close(got.bias, want.bias)


def test_bad_uses():
    x = shard(data(3, 5), split(1))
    with pytest.raises(IndexingError, match="gather"):
        x.gather(1, [[5]]).numpy()
    with pytest.raises(IndexingError):
        sharding.cross_entropy_loss(x, [0, -1, 0]).numpy()
    with pytest.raises(DTypeError, match=r"Sharded\(float32\[3, 5\], split\(1\)\) is no Var"):
        nn.conv2d(x, x)
    with pytest.raises(ShapeError, match="one Var of the shape"):
        x.map(jt.sum)
    with pytest.raises(ShapeError, match="do not fit"):
        x @ x
    with pytest.raises(ShapeError, match="add up to 5"):
        x.to(split(1, [9] * SIZE))
    with pytest.raises(ArgumentError, match="cannot be a partial_sum"):
        nn.SGD([x.sum()], 0.1)
