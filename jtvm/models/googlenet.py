"""GoogLeNet (Szegedy et al., 2014), with batch norms and, as in torchvision, no 5x5 filters."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jtvm import nn, ops
from jtvm.errors import ArgumentError
from jtvm.models.blocks import BasicConv2d, channel_means, images, initialize_convolutions
from jtvm.models.pretrained import published
from jtvm.var import Var

Block = Callable[..., nn.Module]

# The paper's table: the arguments of each `Inception`, or the window of a max pooling.
_BODY: dict[str, tuple[int, ...] | int] = {
    "maxpool2": 3,
    "inception3a": (192, 64, 96, 128, 16, 32, 32),
    "inception3b": (256, 128, 128, 192, 32, 96, 64),
    "maxpool3": 3,
    "inception4a": (480, 192, 96, 208, 16, 48, 64),
    "inception4b": (512, 160, 112, 224, 24, 64, 64),
    "inception4c": (512, 128, 128, 256, 24, 64, 64),
    "inception4d": (512, 112, 144, 288, 32, 64, 64),
    "inception4e": (528, 256, 160, 320, 32, 128, 128),
    "maxpool4": 2,
    "inception5a": (832, 256, 160, 320, 32, 128, 128),
    "inception5b": (832, 384, 192, 384, 48, 128, 128),
}


class Inception(nn.Module):
    """Four branches side by side."""

    def __init__(
        self,
        in_channels: int,
        ch1x1: int,
        ch3x3red: int,
        ch3x3: int,
        ch5x5red: int,
        ch5x5: int,
        pool_proj: int,
        conv_block: Block | None = None,
    ) -> None:
        unit = conv_block or BasicConv2d
        self.branch1 = unit(in_channels, ch1x1, kernel_size=1)
        self.branch2, self.branch3 = (
            nn.Sequential(
                unit(in_channels, reduced, kernel_size=1),
                unit(reduced, outputs, kernel_size=3, padding=1),
            )
            for reduced, outputs in ((ch3x3red, ch3x3), (ch5x5red, ch5x5))
        )
        projection = unit(in_channels, pool_proj, kernel_size=1)
        self.branch4 = nn.Sequential(nn.MaxPool2d(3, 1, 1), projection)

    def execute(self, x: Var) -> Var:
        return ops.concat([self.branch1(x), self.branch2(x), self.branch3(x), self.branch4(x)], 1)


class InceptionAux(nn.Module):
    """Scores from the middle of the network."""

    def __init__(self, in_channels: int, num_classes: int, conv_block: Block | None = None) -> None:
        self.avgpool = nn.AdaptiveAvgPool2d(4)
        self.conv = (conv_block or BasicConv2d)(in_channels, 128, kernel_size=1)
        self.fc1, self.dropout = nn.Linear(128 * 4 * 4, 1024), nn.Dropout(0.7)
        self.fc2 = nn.Linear(1024, num_classes)

    def execute(self, x: Var) -> Var:
        hidden = nn.relu(self.fc1(self.conv(self.avgpool(x)).flatten(1)))
        return self.fc2(self.dropout(hidden))


class GoogLeNet(nn.Module):
    """`blocks` can replace the stem's `BasicConv2d`, `Inception` and `InceptionAux`."""

    def __init__(
        self,
        num_classes: int = 1000,
        aux_logits: bool = True,
        init_weights: bool = True,
        blocks: Sequence[Block] | None = None,
    ) -> None:
        if blocks is not None and len(blocks) != 3:
            raise ArgumentError(f"GoogLeNet: blocks needs 3 classes, not {len(blocks)}")
        kinds: Sequence[Block] = blocks or (BasicConv2d, Inception, InceptionAux)
        unit, inception, auxiliary = kinds
        self.aux_logits = aux_logits
        self.conv1 = unit(3, 64, kernel_size=7, stride=2, padding=3)
        self.maxpool1 = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.conv2 = unit(64, 64, kernel_size=1)
        self.conv3 = unit(64, 192, kernel_size=3, padding=1)
        for name, row in _BODY.items():
            if isinstance(row, int):
                self.add_module(name, nn.MaxPool2d(row, 2, ceil_mode=True))
            else:
                self.add_module(name, inception(*row))
        self.aux1 = auxiliary(512, num_classes) if aux_logits else None
        self.aux2 = auxiliary(528, num_classes) if aux_logits else None
        self.dropout = nn.Dropout(0.2)
        self.fc = nn.Linear(1024, num_classes)
        if init_weights:
            initialize_convolutions(self)

    def execute(self, x: Var, auxiliary: bool = False) -> Var | tuple[Var, ...]:
        """The scores. With `auxiliary`, those of `aux1` and `aux2` follow them in a tuple."""
        if auxiliary and not self.aux_logits:
            raise ArgumentError("GoogLeNet: auxiliary=True needs a model with aux_logits=True")
        heads = {"inception4a": self.aux1, "inception4d": self.aux2} if auxiliary else {}
        x = self.conv3(self.conv2(self.maxpool1(self.conv1(images(self, x)))))
        early = []
        for name in _BODY:
            x = getattr(self, name)(x)
            if (head := heads.get(name)) is not None:
                early.append(head(x))
        scores = self.fc(self.dropout(channel_means(x)))
        return (scores, *early) if auxiliary else scores


googlenet = published("googlenet", GoogLeNet)
