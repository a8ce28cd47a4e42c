"""AlexNet, in its form for one GPU (Krizhevsky, 2014)."""

from __future__ import annotations

from jtvm import nn
from jtvm.models.blocks import images
from jtvm.models.pretrained import published
from jtvm.var import Var

# Channels, size, stride and padding of each convolution, and whether a pooling follows it.
_CONVOLUTIONS = (
    (64, 11, 4, 2, True),
    (192, 5, 1, 2, True),
    (384, 3, 1, 1, False),
    (256, 3, 1, 1, False),
    (256, 3, 1, 1, True),
)
_POOLED_SIZE = 6
_HIDDEN = 4096


class AlexNet(nn.Module):
    """Five convolutions and three linear layers."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        layers: list[nn.Module] = []
        inputs = 3
        for outputs, size, stride, padding, is_pooled in _CONVOLUTIONS:
            layers += nn.Conv2d(inputs, outputs, size, stride, padding), nn.ReLU()
            layers += [nn.MaxPool2d(3, 2)] if is_pooled else []
            inputs = outputs
        self.features = nn.Sequential(layers)
        self.avgpool = nn.AdaptiveAvgPool2d(_POOLED_SIZE)
        self.classifier = nn.Sequential(
            [nn.Dropout(dropout), nn.Linear(inputs * _POOLED_SIZE**2, _HIDDEN), nn.ReLU()],
            [nn.Dropout(dropout), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU()],
            nn.Linear(_HIDDEN, num_classes),
        )

    def execute(self, x: Var) -> Var:
        return self.classifier(self.avgpool(self.features(images(self, x))).flatten(1))


alexnet = published("alexnet", AlexNet)
