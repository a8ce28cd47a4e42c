"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

from functools import partial

from jtvm import init, nn, ops
from jtvm.errors import ArgumentError
from jtvm.models.blocks import images, initialize_convolutions
from jtvm.models.pretrained import published
from jtvm.var import Var

# The first convolution's channels and size, and the fire modules that a pooling precedes.
_VERSIONS = {"1_0": (96, 7, (0, 3, 7)), "1_1": (64, 3, (0, 2, 4))}
_SQUEEZED = (16, 16, 32, 32, 48, 48, 64, 64)
_EXPANSION = 4


class Fire(nn.Module):
    """A 1x1 convolution to few channels, then one of 1x1 and one of 3x3 side by side."""

    def __init__(
        self, inplanes: int, squeeze_planes: int, expand1x1_planes: int, expand3x3_planes: int
    ) -> None:
        self.squeeze = nn.Conv2d(inplanes, squeeze_planes, 1)
        self.expand1x1 = nn.Conv2d(squeeze_planes, expand1x1_planes, 1)
        self.expand3x3 = nn.Conv2d(squeeze_planes, expand3x3_planes, 3, padding=1)

    def execute(self, x: Var) -> Var:
        x = nn.relu(self.squeeze(x))
        return ops.concat([nn.relu(self.expand1x1(x)), nn.relu(self.expand3x3(x))], 1)


class SqueezeNet(nn.Module):
    """Fire modules, and a convolution for the scores. `version` is "1_0" or "1_1"."""

    def __init__(self, version: str = "1_0", num_classes: int = 1000, dropout: float = 0.5) -> None:
        if version not in _VERSIONS:
            raise ArgumentError(f'SqueezeNet: the version is "1_0" or "1_1", not {version!r}')
        self.num_classes = num_classes
        channels, size, pooled = _VERSIONS[version]
        self.features = nn.Sequential(nn.Conv2d(3, channels, size, stride=2), nn.ReLU())
        for number, squeezed in enumerate(_SQUEEZED):
            if number in pooled:
                self.features.append(nn.MaxPool2d(3, 2, ceil_mode=True))
            expanded = squeezed * _EXPANSION
            self.features.append(Fire(channels, squeezed, expanded, expanded))
            channels = 2 * expanded
        initialize_convolutions(self.features)
        scores = nn.Conv2d(channels, num_classes, 1)
        init.gauss_(scores.weight, std=0.01)
        self.classifier = nn.Sequential(
            nn.Dropout(dropout), scores, nn.ReLU(), nn.AdaptiveAvgPool2d(1)
        )

    def execute(self, x: Var) -> Var:
        return self.classifier(self.features(images(self, x))).flatten(1)


squeezenet1_0 = published("squeezenet1_0", partial(SqueezeNet, "1_0"))
squeezenet1_1 = published("squeezenet1_1", partial(SqueezeNet, "1_1"))
