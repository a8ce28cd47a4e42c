import inspect
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import jtvm as jt
from jtvm import nn
from tests.ops.fused.oracle import assert_close, check, normal

SHAPES = {1: (2, 4, 6), 2: (2, 4, 6, 4), 3: (1, 4, 3, 4, 3)}


def twins(name, *arguments, **keywords):
    ours = getattr(nn, name)(*arguments, **keywords)
    theirs = getattr(torch.nn, name)(*arguments, **keywords).double()
    state = {path: value.numpy() for path, value in theirs.state_dict().items()}
    state.pop("num_batches_tracked", None)
    ours.load_state_dict(state, strict=True)
    return ours, theirs


@pytest.mark.parametrize(
    ("name", "rank", "arguments", "keywords"),
    [
        ("Conv1d", 1, (4, 6, 4), {"padding": "same", "padding_mode": "circular"}),
        ("Conv2d", 2, (4, 2, 3, 1, (2, 1), 1, 1, False, "reflect"), {}),
        ("Conv3d", 3, (4, 2, 2), {"groups": 2}),
        ("ConvTranspose1d", 1, (4, 2, 3, 2, 1, 1), {}),
        ("ConvTranspose3d", 3, (4, 2, 1), {"bias": False}),
        ("BatchNorm1d", 1, (4,), {"track_running_stats": False}),
        ("InstanceNorm3d", 3, (4,), {"affine": True}),
        ("LayerNorm", 1, (6,), {"bias": False}),
        ("RMSNorm", 1, (6,), {}),
        ("Upsample", 1, (), {"size": 9, "mode": "linear"}),
        ("UpsamplingBilinear2d", 2, (), {"scale_factor": 2}),
        ("UpsamplingNearest2d", 2, (), {"scale_factor": (2, 3)}),
        ("PixelShuffle", 2, (2,), {}),
        ("PixelUnshuffle", 2, (2,), {}),
        ("Unfold", 2, (2, 1, 1, 2), {}),
        ("Fold", 1, ((3, 4), 2), {}),
        *((f"ConstantPad{rank}d", rank, (1, 2.5), {}) for rank in SHAPES),
        *(
            (f"{kind}Pad{rank}d", rank, ((1, 2, 0, 1, 2, 0)[: 2 * rank],), {})
            for kind in ("Zero", "Reflection", "Replication", "Circular")
            for rank in SHAPES
        ),
    ],
)
def test_a_layer_equals_its_torch_twin(name, rank, arguments, keywords):
    ours, theirs = twins(name, *arguments, **keywords)
    (x,) = normal(SHAPES[rank])
    assert_close(ours.eval()(jt.array(x)), theirs.eval()(torch.tensor(x)))


def test_jittors_other_names():
    assert nn.InstanceNorm1d is nn.InstanceNorm2d is nn.InstanceNorm
    assert nn.LayerNorm1d is nn.LayerNorm2d is nn.LayerNorm3d is nn.LayerNorm
    assert nn.upsample is nn.resize
    assert all(getattr(jt.pool, name) is getattr(nn, name) for name in jt.pool.__all__)


def test_conv1d_sp_has_the_weights_of_a_linear_layer():
    layer, (x,) = nn.Conv1d_sp(4, 3), normal(SHAPES[1])
    expected = layer.weight.numpy() @ x + layer.bias.numpy()[:, None]
    assert_close(layer(jt.array(x)), torch.tensor(expected))


def test_a_transposed_convolution_undoes_the_shape_of_one_that_covers_all():
    x = jt.ones((1, 2, 8, 7))
    y = nn.Conv2d(2, 3, 3, 2, cover_all=True)(x)
    assert y.shape == (1, 3, 4, 3)
    assert nn.ConvTranspose2d(3, 2, 3, 2)(y, x.shape).shape == x.shape


@pytest.mark.parametrize(
    ("data", "weight", "result"),
    [("int64", "int64", "int64"), ("uint8", "int8", "int16"), ("int32", "float32", "float32")],
)
def test_convolution_of_integers(data, weight, result):
    pixels = np.array([[[2**55 if data == "int64" else 200, 1, 3]]])
    y = nn.conv1d(jt.array(pixels, data), jt.array([[[2, -1]]], weight))
    assert y.dtype == result
    assert y.tolist() == [[[2 * pixels.item(0) - 1, -1]]]


def test_instance_norm_keeps_running_statistics_if_asked():
    ours, theirs = twins("InstanceNorm1d", 4, affine=True, track_running_stats=True)
    (x,) = normal(SHAPES[1])
    ours(jt.array(x))
    theirs(torch.tensor(x))
    assert_close(ours.running_var, theirs.running_var)
    assert_close(ours.eval()(jt.array(x)), theirs.eval()(torch.tensor(x)))


def test_batch_norm_with_channels_last_in_training_and_inference():
    ours, theirs = nn.BatchNorm(6, dims=(0, 1)), torch.nn.BatchNorm1d(6).double()
    (x,) = normal(SHAPES[1])
    for is_training in (True, False):
        expected = theirs.train(is_training)(torch.tensor(x).mT).mT
        assert_close((ours.train() if is_training else ours.eval())(jt.array(x)), expected)


@pytest.mark.parametrize("name", ["BatchNorm1d", "LayerNorm", "RMSNorm"])
def test_half_data_stays_half_beside_float32_parameters(name):
    ours, theirs = twins(name, 4)
    x = jt.array(300 * normal((5, 4))[0], "float16")
    y, expected = ours(x), theirs(torch.tensor(x.numpy()).double())
    assert_close(y, expected, "float16")
    gradient = jt.grad(y.float32()[0], ours.weight)
    assert_close(gradient, *torch.autograd.grad(expected[0].sum(), theirs.weight))


def test_resize_modes_that_only_jittor_has():
    x = jt.array([[[[0.0, 4.0, 8.0]]]])
    assert nn.resize(x, (1, 6), "bilinear", tf_mode=True).tolist() == [[[[0, 2, 4, 6, 8, 8]]]]
    assert nn.Resize((1, 5), align_corners=True)(x.uint8()).tolist() == [[[[0, 0, 4, 4, 8]]]]


def test_a_recomputed_scale_is_the_ratio_of_the_sizes():
    options = {"scale_factor": 1.6, "mode": "linear", "recompute_scale_factor": True}
    check(nn.Upsample(**options), torch.nn.Upsample(**options), normal(SHAPES[1]), order=0)


def test_second_derivative_of_grid_sample():
    """PyTorch has none, so it samples one row by hand."""

    def by_hand(row, points):
        position = (points[..., 0] + 1) * 2
        weights = (1 - (position[..., None] - torch.arange(5)).abs()).relu()
        return (weights * row.flatten()).sum(-1)[None]

    points = np.random.default_rng(0).uniform(-1.2, 1.2, (1, 1, 6, 2))
    arrays = [*normal((1, 1, 1, 5)), points]
    check(lambda x, grid: nn.grid_sampler(x, grid, "bilinear", "zeros", True), by_hand, arrays, 2)


def test_points_that_are_far_away_or_nan_read_nothing():
    grid = jt.array([[[[1e30, 0.0], [0.0, -3e9], [np.nan, 0.0]]]])
    x = jt.ones((1, 1, 3, 3))
    np.testing.assert_array_equal(nn.grid_sample(x, grid).numpy().ravel(), [0, 0, np.nan])
    assert nn.grid_sample(x, grid, "nearest").tolist() == [[[[0, 0, 0]]]]


def test_pad_takes_pytorchs_keyword():
    expected = F.pad(torch.ones(2), pad=(1, 0), value=-torch.inf)
    assert nn.pad(jt.ones(2), pad=(1, 0), value=-np.inf).tolist() == expected.tolist()


def test_unpooling_refuses_an_index_outside_the_output():
    with pytest.raises(IndexError, match="index 4 is out of range"):
        nn.MaxUnpool2d(2)(jt.ones((1, 1, 1, 1)), jt.array([[[[4]]]])).sync()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (nn.Conv1d(2, 2, 1), r"\[N, C, L\], not \[1, 2, 3, 4\]"),
        (lambda x: nn.Conv3d(2, 2, (1, 1)), "one integer or three"),
        (lambda x: nn.Conv2d(2, 2, 1, padding="full"), "not 'full'"),
        (lambda x: nn.Conv2d(2, 2, 1, padding_mode="wrap"), "not 'wrap'"),
        (lambda x: nn.Conv1d_sp(2, 2, 3), "must be 1"),
        (lambda x: nn.ConvTranspose2d(2, 2, 2, 2)(x, (9, 8)), "from 5x7 to 7x9, not 9x8"),
        (lambda x: nn.MaxPool3d(2)(x[0]), r"\[N, C, D, H, W\]"),
        (lambda x: nn.AdaptiveMaxPool2d((1, 2, 3)), "one integer or two"),
        (lambda x: nn.MaxUnpool2d(2)(x, x[0].int32()), "indices need shape"),
        (lambda x: nn.BatchNorm(2, momentum=None), "momentum must be a number"),
        (lambda x: nn.batch_norm(x, None, None), "needs running_mean"),
        (lambda x: nn.BatchNorm(2, dims=0)(x[0]), r"weight of shape \[3, 4\]"),
        (lambda x: nn.instance_norm(x[0, 0]), r"\[N, C, L, ...\]"),
        (lambda x: nn.pad(x, (1, 1, 1)), "up to 4 pairs"),
        (lambda x: nn.pad(x, (4, 0), "reflect"), "shorter than its axis"),
        (lambda x: nn.pad(x, (-3, -2)), "crops more"),
        (lambda x: nn.pad(x, (1, 1), "edge"), "not 'edge'"),
        (lambda x: nn.ZeroPad2d((1, 1)), "one integer or 4"),
        (nn.interpolate, "either size or scale_factor"),
        (lambda x: nn.interpolate(x, scale_factor=-1), "positive number"),
        (lambda x: nn.interpolate(x, scale_factor=0.1), "at least 1"),
        (lambda x: nn.Resize(2, "lanczos"), "not 'lanczos'"),
        (lambda x: nn.grid_sample(x, x), r"grid \[N, OH, OW, 2\]"),
        (lambda x: nn.affine_grid(x[0], (1, 1, 2, 2)), r"not \[2, 3, 4\]"),
        (lambda x: nn.fold(x[0], 3, 2), r"\[N, C \* 4, 4\]"),
        (nn.PixelShuffle(2), r"C \* 4"),
        (nn.PixelUnshuffle(2), r"H \* 2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(jt.ones((1, 2, 3, 4)))


def test_a_pickle_that_names_adaptive_pooling_by_its_former_module_loads():
    written = pickle.dumps(nn.AdaptiveAvgPool2d((2, None)), protocol=0)
    former = written.replace(b"jtvm.nn.adaptive_pooling", b"jtvm.nn.pooling")
    assert former != written
    assert pickle.loads(former)(jt.ones((1, 3, 4, 5))).shape == [1, 3, 2, 5]


def test_pooling_functions_show_their_arguments():
    names = list(inspect.signature(nn.max_pool2d).parameters)
    assert names[:4] == ["x", "kernel_size", "stride", "padding"]
