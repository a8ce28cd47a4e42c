"""ShuffleNet V2 (Ma et al., 2018)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from jtvm import nn, ops
from jtvm.errors import ArgumentError
from jtvm.models.blocks import channel_means, images, normed_conv
from jtvm.models.pretrained import published
from jtvm.var import Var


def channel_shuffle(x: Var, groups: int) -> Var:
    """Interleave the channels of the groups."""
    batch, channels, height, width = x.shape
    grouped = x.reshape(batch, groups, channels // groups, height, width)
    return grouped.transpose(1, 2).reshape(x.shape)


def _separable(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    depthwise = normed_conv(inputs, inputs, 3, stride, groups=inputs)
    return [*depthwise, *normed_conv(inputs, outputs, 1), nn.ReLU()]


class InvertedResidual(nn.Module):
    """Filters half of the channels, or with a stride all of them twice, and shuffles the halves."""

    def __init__(self, inp: int, oup: int, stride: int) -> None:
        if oup % 2 or (stride == 1 and inp != oup):
            raise ArgumentError(
                "a ShuffleNet unit gives an even number of channels, and without a stride as many "
                f"as it takes, not {oup} for {inp}"
            )
        half = oup // 2
        self.stride = stride
        self.branch1 = nn.Sequential(_separable(inp, half, stride) if stride > 1 else [])
        first = normed_conv(inp if stride > 1 else half, half, 1)
        self.branch2 = nn.Sequential(first, nn.ReLU(), _separable(half, half, stride))

    def execute(self, x: Var) -> Var:
        half = x.shape[1] // 2
        left, right = (x, x) if self.stride > 1 else (x[:, :half], x[:, half:])
        return channel_shuffle(ops.concat([self.branch1(left), self.branch2(right)], 1), 2)


class ShuffleNetV2(nn.Module):
    """`stages_out_channels` has the channels of the stem, the three stages and the last layer."""

    def __init__(
        self,
        stages_repeats: Sequence[int],
        stages_out_channels: Sequence[int],
        num_classes: int = 1000,
        inverted_residual: Callable[[int, int, int], nn.Module] = InvertedResidual,
    ) -> None:
        if (len(stages_repeats), len(stages_out_channels)) != (3, 5):
            raise ArgumentError(
                "ShuffleNetV2 needs 3 counts of units and 5 of channels, not "
                f"{list(stages_repeats)} and {list(stages_out_channels)}"
            )
        inputs, *widths, last = stages_out_channels
        self.conv1 = nn.Sequential(normed_conv(3, inputs, 3, stride=2), nn.ReLU())
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        stages = []
        for count, outputs in zip(stages_repeats, widths, strict=True):
            rest = [inverted_residual(outputs, outputs, 1) for _ in range(1, count)]
            stages.append(nn.Sequential(inverted_residual(inputs, outputs, 2), rest))
            inputs = outputs
        self.stage2, self.stage3, self.stage4 = stages
        self.conv5 = nn.Sequential(normed_conv(inputs, last, 1), nn.ReLU())
        self.fc = nn.Linear(last, num_classes)

    def execute(self, x: Var) -> Var:
        x = self.maxpool(self.conv1(images(self, x)))
        return self.fc(channel_means(self.conv5(self.stage4(self.stage3(self.stage2(x))))))


def _published(scale: str, width: int, last: int = 1024) -> Callable[..., ShuffleNetV2]:
    build = partial(ShuffleNetV2, (4, 8, 4), (24, width, 2 * width, 4 * width, last))
    return published(f"shufflenet_v2_x{scale}", build)


shufflenet_v2_x0_5 = _published("0_5", 48)
shufflenet_v2_x1_0 = _published("1_0", 116)
shufflenet_v2_x1_5 = _published("1_5", 176)
shufflenet_v2_x2_0 = _published("2_0", 244, last=2048)
