import numpy as np
import pytest
import torch
from torch import nn

import jtvm as jt
from jtvm.errors import ArgumentError, ShapeError
from jtvm.models import BasicBlock, Bottleneck, ResNet


class TorchBlock(nn.Module):
    def __init__(self, convs):
        super().__init__()
        self.pairs = [(conv, nn.BatchNorm2d(conv.out_channels)) for conv in convs]
        for number, (conv, norm) in enumerate(self.pairs, 1):
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", norm)
        inputs, outputs = convs[0].in_channels, convs[-1].out_channels
        stride = max(conv.stride for conv in convs)
        self.downsample = nn.Sequential()
        if inputs != outputs:
            self.downsample += nn.Sequential(
                conv2d(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
            )

    def forward(self, x):
        branch = x
        for number, (conv, norm) in enumerate(self.pairs):
            branch = norm(conv(branch.relu() if number else branch))
        return (branch + self.downsample(x)).relu()


def conv2d(*arguments, **options):
    return nn.Conv2d(*arguments, **options, bias=False)


def basic(inputs, outputs, stride):
    return TorchBlock([conv2d(inputs, outputs, 3, stride, 1), conv2d(outputs, outputs, 3, 1, 1)])


def torch_resnet10(classes):
    model = nn.Sequential()
    for name, layer in {
        "conv1": conv2d(3, 64, 7, 2, 3),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, 2, 1),
        "layer1": nn.Sequential(basic(64, 64, 1)),
        "layer2": nn.Sequential(basic(64, 128, 2)),
        "layer3": nn.Sequential(basic(128, 256, 2)),
        "layer4": nn.Sequential(basic(256, 512, 2)),
        "avgpool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(512, classes),
    }.items():
        model.add_module(name, layer)
    return model


def assert_same_inference(model, reference, shape):
    with torch.no_grad():
        for values in reference.state_dict().values():
            if values.ndim == 1:
                values.uniform_(0.5, 1.5)
    model.load_state_dict(reference.state_dict(), strict=True)
    x = torch.randn(shape)
    expected = reference.double().eval()(x.double()).detach().numpy()
    actual = model.eval()(jt.array(x.numpy())).numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_a_resnet_loads_pytorchs_state_and_gives_its_scores():
    torch.manual_seed(0)
    model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=7)
    assert_same_inference(model, torch_resnet10(7), (2, 3, 37, 41))


def test_a_grouped_dilated_bottleneck_matches_pytorch():
    torch.manual_seed(0)
    convs = [conv2d(6, 8, 1), conv2d(8, 8, 3, 2, 2, dilation=2, groups=2), conv2d(8, 32, 1)]
    shortcut = jt.nn.Sequential(jt.nn.Conv2d(6, 32, 1, 2, bias=False), jt.nn.BatchNorm2d(32))
    block = Bottleneck(6, 8, 2, shortcut, groups=2, base_width=32, dilation=2)
    assert_same_inference(block, TorchBlock(convs), (2, 6, 9, 7))


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("resnet18", 11_689_512),
        ("resnet34", 21_797_672),
        ("resnet50", 25_557_032),
        ("resnet101", 44_549_160),
        ("resnet152", 60_192_808),
        ("resnext50_32x4d", 25_028_904),
        ("resnext101_32x8d", 88_791_336),
        ("wide_resnet50_2", 68_883_240),
        ("wide_resnet101_2", 126_886_696),
    ],
)
def test_networks_have_their_published_sizes(name, count):
    make = getattr(jt.models, name)
    assert make is getattr(jt.models, name.capitalize())
    assert sum(p.numel() for p in make().parameters() if not p.is_stop_grad()) == count


def test_dilation_takes_the_place_of_strides():
    model = jt.models.resnet38(replace_stride_with_dilation=[False, True, True])
    assert model.layer4(model.layer3(jt.zeros((1, 512, 5, 7)))).shape == [1, 2048, 5, 7]
    dilations = [block.conv2.dilation[0] for block in [*model.layer3, *model.layer4]]
    assert dilations == [1, 2, 2, 2, 2, 2, 4]


def test_zero_init_residual_zeroes_only_the_last_norm_of_a_block():
    block = jt.models.resnet26(zero_init_residual=True).layer1[0]
    assert not block.bn3.weight.numpy().any()
    assert block.bn2.weight.numpy().all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: jt.models.resnet18(groups=2), ArgumentError, "use Bottleneck"),
        (lambda: ResNet(BasicBlock, [1, 1, 0, 1]), ArgumentError, "4 counts"),
        (
            lambda: jt.models.resnet50(replace_stride_with_dilation=[True]),
            ArgumentError,
            "3 values",
        ),
        (lambda: jt.models.resnet18()(jt.zeros((3, 8, 8))), ShapeError, r"\[3, 8, 8\]"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
