import numpy as np
import pytest

import jtvm as jt
from jtvm import nn

SHAPE = (40, 30, 2, 2)


@pytest.mark.parametrize(
    ("layer", "function", "shared"),
    [(nn.Dropout2d, nn.dropout2d, (2, 3)), (nn.DropPath, nn.droppath, (1, 2, 3))],
)
def test_whole_channels_and_samples_go(layer, function, shared):
    x = jt.ones(SHAPE)
    assert layer(0.5)(x) is x
    y = layer(0.5, seed=1).train()(x)
    values = y.numpy()
    assert set(np.unique(values)) == {0, 2}
    assert not values.std(shared).any()
    assert values.std(shared[0] - 1).any()
    np.testing.assert_array_equal(function(x, 0.5, training=True, seed=1).numpy(), values)
    np.testing.assert_array_equal(jt.grad(y, x).numpy(), values)


def test_a_seeded_layer_has_a_stream_of_its_own_that_is_saved_and_replayed():
    x = jt.ones(SHAPE)
    first, second, other = (nn.Dropout(0.25, True, seed=seed) for seed in (7, 7, 8))
    masks = [first(x).numpy() for _ in range(5)]
    assert len({mask.tobytes() for mask in [*masks, other(x).numpy()]}) == 6
    assert abs((np.array(masks) == 0).mean() - 0.25) < 0.02
    jitted = jt.jit(second)
    for mask in masks:
        jt.set_seed(0)
        np.testing.assert_array_equal(jitted(x).numpy(), mask)
    other.load_state_dict(second.state_dict("numpy"))
    np.testing.assert_array_equal(other(x).numpy(), first(x).numpy())


def test_an_optimizer_leaves_the_stream_alone():
    model = nn.Sequential(nn.PReLU(), nn.Dropout(seed=0)).train()
    optimizer, before = nn.Adam(model.parameters(), lr=0.1), model[1].stream.numpy()
    optimizer.step(model(-jt.ones((9,))).sum())
    assert (model[1].stream.numpy() - before).tolist() == [0, 9]


def test_dropout2d_names_a_wrong_rank():
    with pytest.raises(ValueError, match=r"not \[2, 3\]"):
        nn.dropout2d(jt.ones((2, 3)))


@pytest.mark.parametrize(("layer", "sides"), [(nn.Dropout1d, 1), (nn.Dropout3d, 3)])
@pytest.mark.parametrize("channels", [(40,), (5, 8)])
def test_channels_of_lines_and_volumes_go_whole(layer, sides, channels):
    values = layer(0.5, True, seed=1)(jt.ones((*channels, *[2] * sides))).numpy()
    values = values.reshape(*channels, -1)
    assert not values.std(-1).any()
    assert values.std(-2).any()
    with pytest.raises(ValueError, match=rf"dropout{sides}d takes"):
        layer()(jt.ones([2] * sides))
