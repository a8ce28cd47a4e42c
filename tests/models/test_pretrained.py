import sys

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import models
from jtvm.errors import ArgumentError, PretrainedError
from jtvm.models import inception, vgg
from tests.models import in_torch

pytestmark = pytest.mark.cpu_only


def downloaded(name):
    from huggingface_hub import errors, hf_hub_download
    from safetensors.torch import load_file

    try:
        return load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))
    except errors.LocalEntryNotFoundError:
        pytest.skip("Hugging Face cannot be reached")


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_published_weights_give_pytorchs_logits(name):
    weights = in_torch.Weights(downloaded(name))
    x = np.random.default_rng(0).standard_normal((2, 3, 64, 64), "float32")
    expected = in_torch.resnet(weights, torch.tensor(x).double()).numpy()
    model = getattr(models, name)(pretrained=True).eval()
    np.testing.assert_allclose(model(jt.array(x)).numpy(), expected, rtol=0, atol=1e-4)


def test_another_number_of_classes_gets_a_fresh_head_and_another_width_is_an_error():
    state = downloaded("resnet18")
    model = models.resnet18(pretrained=True, num_classes=64)
    assert model.fc.weight.shape == [64, 512]
    assert model.conv1.weight.requires_grad
    np.testing.assert_array_equal(model.conv1.weight.numpy(), state["conv1.weight"])
    with pytest.raises(ArgumentError, match=r"'bn1\.running_mean' is unknown"):
        models.resnet18(pretrained=True, norm_layer=lambda n: jt.nn.GroupNorm(1, n))


@pytest.mark.parametrize(
    ("make", "pairs"),
    [
        (
            models.mobilenet_v2,
            {
                "blocks.0.0.conv_pw": "features.1.conv.1",
                "blocks.2.1.bn2": "features.5.conv.1.1",
                "blocks.6.0.conv_pwl": "features.17.conv.2",
                "bn2": "features.18.1",
                "classifier": "classifier.1",
            },
        ),
        (
            models.mnasnet1_0,
            {"bn1": "layers.1", "blocks.5.3.conv_dw": "layers.12.3.layers.3", "bn2": "layers.15"},
        ),
    ],
)
def test_timms_inverted_residuals_are_renamed(make, pairs):
    module = models.mobilenet if make is models.mobilenet_v2 else models.mnasnet
    converted = module._from_timm({f"{theirs}.weight": theirs for theirs in pairs}, make())
    assert converted == {f"{ours}.weight": theirs for theirs, ours in pairs.items()}


def test_timms_vgg_and_inception_are_converted():
    state = {"features.0.bias": jt.zeros(2), "pre_logits.fc1.weight": jt.zeros(2, 3, 7, 7)}
    converted = vgg._from_timm(state | {"head.fc.bias": jt.zeros(4)}, None)
    shapes = {"features.0.bias": [2], "classifier.0.weight": [2, 147], "classifier.6.bias": [4]}
    assert {path: var.shape for path, var in converted.items()} == shapes
    state = {"fc.bias": 1, "AuxLogits.fc.bias": 2}
    with jt.step_scope():
        assert inception._from_timm(state, models.Inception3(aux_logits=False)) == {"fc.bias": 1}
        converted = inception._from_timm(state, models.Inception3())
    assert converted["AuxLogits.fc.bias"] == 2
    assert "AuxLogits.fc.weight" in converted


def test_weights_that_cannot_be_had_say_why(monkeypatch):
    def offline(*_):
        raise OSError("no route")

    with pytest.raises(ArgumentError, match=r"alexnet: .*no published weights.*model\.load"):
        models.alexnet(pretrained=True)
    with pytest.raises(ArgumentError, match="pass pretrained=True"):
        models.resnet18(weights="DEFAULT")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(PretrainedError, match=r"timm/resnet18\.a1_in1k .*no route"):
        models.resnet18(pretrained=True)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(PretrainedError, match=r"jtvm\[pretrained\]"):
        models.resnet18(pretrained=True)
