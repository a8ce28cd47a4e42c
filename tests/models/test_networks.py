import math

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import models, nn
from jtvm.errors import ArgumentError, ShapeError
from jtvm.models.googlenet import Inception
from jtvm.models.inception import InceptionB, InceptionE
from jtvm.models.res2net import Bottle2neck, Res2Net
from jtvm.reference.evaluator import evaluate
from jtvm.var import node_of
from tests.models import in_torch

# Parameters, and billions of multiply-adds for one image, as torchvision and timm list them.
PUBLISHED = {
    "alexnet": (61_100_840, 0.714),
    "densenet121": (7_978_856, 2.834),
    "densenet161": (28_681_000, 7.728),
    "densenet169": (14_149_480, 3.360),
    "densenet201": (20_013_928, 4.291),
    "googlenet": (6_624_904, 1.498),
    "inception_v3": (27_161_264, 5.713),
    "mnasnet0_5": (2_218_512, 0.104),
    "mnasnet0_75": (3_170_208, 0.215),
    "mnasnet1_0": (4_383_312, 0.314),
    "mnasnet1_3": (6_282_256, 0.526),
    "mobilenet_v2": (3_504_872, 0.301),
    "res2net50": (25_699_120, 4.3),
    "res2net101": (45_206_688, 8.1),
    "shufflenet_v2_x0_5": (1_366_792, 0.040),
    "shufflenet_v2_x1_0": (2_278_604, 0.145),
    "shufflenet_v2_x1_5": (3_503_624, 0.296),
    "shufflenet_v2_x2_0": (7_393_996, 0.583),
    "squeezenet1_0": (1_248_424, 0.819),
    "squeezenet1_1": (1_235_496, 0.349),
    "vgg11": (132_863_336, 7.609),
    "vgg11_bn": (132_868_840, 7.609),
    "vgg13": (133_047_848, 11.308),
    "vgg13_bn": (133_053_736, 11.308),
    "vgg16": (138_357_544, 15.470),
    "vgg16_bn": (138_365_992, 15.470),
    "vgg19": (143_667_240, 19.632),
    "vgg19_bn": (143_678_248, 19.632),
}


@pytest.fixture
def nothing_runs():
    with jt.step_scope():
        yield


@pytest.mark.usefixtures("nothing_runs")
@pytest.mark.parametrize("name", PUBLISHED)
def test_networks_have_their_published_size_and_cost(name, monkeypatch):
    costs = []

    def counted(execute):
        def run(layer, x):
            result = execute(layer, x)
            costs.append(result.numel() * math.prod(layer.weight.shape[1:]))
            return result

        return run

    for kind in nn.Conv2d, nn.Linear:
        monkeypatch.setattr(kind, "execute", counted(kind.execute))
    options = {"aux_logits": False} if name == "googlenet" else {}
    model = getattr(models, name)(**{"scale_stem": True} if "mnas" in name else options)
    size = 299 if name == "inception_v3" else 224
    assert model(jt.zeros(1, 3, size, size)).shape == [1, 1000]
    parameters, cost = PUBLISHED[name]
    trained = (var for path, var in model.named_parameters() if ".running_" not in path)
    assert sum(var.numel() for var in trained) == parameters
    assert round(sum(costs) / 1e9, 1 if "res2net" in name else 3) == cost


@pytest.mark.usefixtures("nothing_runs")
def test_auxiliary_heads_score_when_asked():
    for make, heads in (models.GoogLeNet, 3), (models.Inception3, 2):
        x = jt.zeros(2, 3, 299, 299)
        assert [scores.shape for scores in make(7)(x, auxiliary=True)] == [[2, 7]] * heads
        with pytest.raises(ArgumentError, match="aux_logits=True"):
            make(aux_logits=False)(x, auxiliary=True)


@pytest.mark.usefixtures("nothing_runs")
def test_dense_layers_have_torchvisions_names_and_mnasnet_has_jittors_stem():
    def layers(model):
        return [path.removesuffix(".bias") for path in model.state_dict() if "bias" in path]

    features = [f"features.{n}" for n in (0, 3, 6, 8, 10)]
    assert layers(models.AlexNet()) == features + [f"classifier.{n}" for n in (1, 4, 6)]
    vgg = models.VGG(models.vgg.make_layers([8, "M", 512], batch_norm=True))
    features = [f"features.{n}" for n in (0, 1, 4, 5)]
    assert layers(vgg) == features + [f"classifier.{n}" for n in (0, 3, 6)]
    assert models.MNASNet(0.5).layers[6].weight.shape == [16, 32, 1, 1]


def with_random_weights(model):
    """Drawn on the host, which compiles nothing. They keep the signal's size through the layers."""
    rng, state = np.random.default_rng(0), {}
    for path, var in model.state_dict().items():
        values = rng.random(tuple(var.shape), "float32") - np.float32(0.5)
        if var.ndim > 1:
            values *= math.sqrt(20 / math.prod(var.shape[1:]))
        state[path] = values + (var.ndim == 1 and path.endswith(("weight", "var")))
    model.load_state_dict(state, strict=True)
    return model.eval(), in_torch.Weights(state)


def small_shufflenet():
    return models.ShuffleNetV2([2, 1, 1], [4, 8, 12, 16, 20], 5)


SMALL = {
    "squeezenet": (lambda: models.SqueezeNet("1_1", 9), in_torch.squeezenet1_1, 37),
    "densenet": (lambda: models.DenseNet(4, (2, 2), 6, num_classes=5), in_torch.densenet, 19),
    "mobilenet": (lambda: models.MobileNetV2(5, 0.25), in_torch.mobilenet, 35),
    "mnasnet": (lambda: models.MNASNet(0.25, 5), in_torch.mnasnet, 35),
    "shufflenet": (small_shufflenet, in_torch.shufflenet, 35),
    "res2net": (lambda: Res2Net(Bottle2neck, [2, 1, 1, 1], 2), in_torch.res2net, 35),
    "googlenet": (lambda: Inception(3, 2, 3, 4, 5, 6, 7), in_torch.googlenet_block, 5),
    "inception_b": (lambda: InceptionB(3), in_torch.inception_b, 7),
    "inception_e": (lambda: InceptionE(3), in_torch.inception_e, 3),
}


@pytest.mark.parametrize("name", SMALL)
def test_small_networks_give_pytorchs_scores(name):
    make, reference, size = SMALL[name]
    model, weights = with_random_weights(make())
    x = np.random.default_rng(1).standard_normal((2, 3, size, size + 2), "float32")
    expected = reference(weights, torch.tensor(x).double()).numpy()
    scores = model(jt.array(x))
    # Compiling all of them would take minutes, and NumPy evaluates the same graph.
    actual = scores.numpy() if name == "densenet" else evaluate([node_of(scores)])[0]
    assert np.abs(expected[0] - expected[1]).max() > 1e-3
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("nothing_runs")
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: models.SqueezeNet("2_0"), ArgumentError, "'2_0'"),
        (lambda: models.MNASNet(0), ArgumentError, "alpha"),
        (lambda: models.MobileNetV2(inverted_residual_setting=[[1]]), ArgumentError, "rows of 4"),
        (lambda: models.ShuffleNetV2([1], [2]), ArgumentError, "3 counts"),
        (lambda: models.ShuffleNetV2([1] * 3, [3] * 5), ArgumentError, "even number"),
        (lambda: models.GoogLeNet(blocks=[]), ArgumentError, "3 classes"),
        (lambda: models.Inception3(inception_blocks=[]), ArgumentError, "7 classes"),
        (lambda: models.alexnet()(jt.zeros(3, 99, 99)), ShapeError, r"AlexNet.*\[3, 99, 99\]"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_the_models_are_imported_when_first_used(run_python):
    program = """
        import sys
        import jtvm as jt
        assert "jtvm.models" not in sys.modules
        from jtvm.models.alexnet import AlexNet
        assert isinstance(jt.models.alexnet(), AlexNet)
        print("huggingface_hub" in sys.modules)
    """
    assert run_python(program).stdout == "False\n"
