"""VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from jtvm import init, nn
from jtvm.models.blocks import images, initialize_convolutions
from jtvm.models.pretrained import State, published
from jtvm.var import Var

_STAGE_CHANNELS = (64, 128, 256, 512, 512)
# The convolutions of each stage, by the depth of the network.
_STAGE_DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2,) * 5, 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_POOLED_SIZE = 7
_HIDDEN = 4096
_TIMM_LAYERS = {"pre_logits.fc1": 0, "pre_logits.fc2": 3, "head.fc": 6}


class VGG(nn.Module):
    """Three dense layers on `features`, a module that gives 512 channels."""

    def __init__(
        self,
        features: nn.Module,
        num_classes: int = 1000,
        init_weights: bool = True,
        dropout: float = 0.5,
    ) -> None:
        self.features = features
        self.avgpool = nn.AdaptiveAvgPool2d(_POOLED_SIZE)
        inputs = _STAGE_CHANNELS[-1] * _POOLED_SIZE**2
        self.classifier = nn.Sequential(
            [nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Dropout(dropout)],
            [nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Dropout(dropout)],
            nn.Linear(_HIDDEN, num_classes),
        )
        if init_weights:
            for layer in self.classifier:
                if isinstance(layer, nn.Linear):
                    init.gauss_(layer.weight, std=0.01)

    def execute(self, x: Var) -> Var:
        return self.classifier(self.avgpool(self.features(images(self, x))).flatten(1))


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """A 3x3 convolution for each number of channels, and a max pooling for each "M"."""
    layers: list[nn.Module] = []
    inputs = 3
    for entry in cfg:
        if entry == "M":
            layers.append(nn.MaxPool2d(2))
            continue
        outputs = int(entry)
        norm = [nn.BatchNorm2d(outputs)] if batch_norm else []
        layers += nn.Conv2d(inputs, outputs, 3, padding=1), *norm, nn.ReLU()
        inputs = outputs
    features = nn.Sequential(layers)
    initialize_convolutions(features, "fan_out")
    return features


def _from_timm(state: State, _: nn.Module) -> State:
    """It spells the hidden dense layers as convolutions."""
    converted = {}
    for path, var in state.items():
        layer, _dot, member = path.rpartition(".")
        if layer in _TIMM_LAYERS:
            path = f"classifier.{_TIMM_LAYERS[layer]}.{member}"
            var = var.flatten(1) if var.ndim > 2 else var
        converted[path] = var
    return converted


def _published(depth: int, batch_norm: bool = False) -> Callable[..., VGG]:
    def build(**options: Any) -> VGG:
        entries: list[int | str] = []
        for channels, count in zip(_STAGE_CHANNELS, _STAGE_DEPTHS[depth], strict=True):
            entries += [*[channels] * count, "M"]
        return VGG(make_layers(entries, batch_norm), **options)

    name = f"vgg{depth}_bn" if batch_norm else f"vgg{depth}"
    return published(name, build, f"timm/{name}.tv_in1k", _from_timm)


vgg11, vgg11_bn = _published(11), _published(11, batch_norm=True)
vgg13, vgg13_bn = _published(13), _published(13, batch_norm=True)
vgg16, vgg16_bn = _published(16), _published(16, batch_norm=True)
vgg19, vgg19_bn = _published(19), _published(19, batch_norm=True)
