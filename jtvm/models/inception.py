"""Inception v3 (Szegedy et al., 2015), for images of 299x299."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jtvm import nn, ops
from jtvm.errors import ArgumentError
from jtvm.models.blocks import BasicConv2d, channel_means, images, initialize_convolutions
from jtvm.models.pretrained import State, published
from jtvm.var import Var

Block = Callable[..., nn.Module]
# A convolution's channels, height and width, and its stride if it has one.
Filter = tuple[int, ...]
# Steps in a row. The filters in a list run side by side.
Branch = Sequence[Filter | list[Filter]]


class _Mixed(nn.Module):
    """Branches side by side, then a pooling: averaged and projected, or else one that halves."""

    def __init__(
        self, inputs: int, unit: Block | None, projected: int | None, **branches: Branch
    ) -> None:
        self._steps: list[list[list[str]]] = []
        for name, branch in branches.items():
            channels, steps = inputs, []
            for number, step in enumerate(branch, 1):
                path = f"{name}_{number}" if len(branch) > 1 else name
                if isinstance(step, list):
                    filters = {f"{path}a": step[0], f"{path}b": step[1]}
                else:
                    filters = {path: step}
                for path, row in filters.items():
                    self.add_module(path, _filter(unit, channels, *row))
                channels = sum(row[0] for row in filters.values())
                steps.append(list(filters))
            self._steps.append(steps)
        self.branch_pool = _filter(unit, inputs, projected, 1, 1) if projected else None

    def execute(self, x: Var) -> Var:
        results = []
        for steps in self._steps:
            parts = [x]
            for names in steps:
                parts = [getattr(self, name)(*parts) for name in names]
            results += parts
        if self.branch_pool is None:
            return ops.concat([*results, nn.max_pool2d(x, 3, 2)], 1)
        return ops.concat([*results, self.branch_pool(nn.avg_pool2d(x, 3, 1, 1))], 1)


def _filter(
    unit: Block | None, inputs: int, outputs: int, height: int, width: int, stride: int = 1
) -> nn.Module:
    padding = (height // 2, width // 2) if stride == 1 else 0
    options = {"kernel_size": (height, width), "stride": stride, "padding": padding}
    return (unit or BasicConv2d)(inputs, outputs, **options)


class InceptionA(_Mixed):
    def __init__(
        self, in_channels: int, pool_features: int, conv_block: Block | None = None
    ) -> None:
        super().__init__(
            in_channels,
            conv_block,
            pool_features,
            branch1x1=[(64, 1, 1)],
            branch5x5=[(48, 1, 1), (64, 5, 5)],
            branch3x3dbl=[(64, 1, 1), (96, 3, 3), (96, 3, 3)],
        )


class InceptionB(_Mixed):
    def __init__(self, in_channels: int, conv_block: Block | None = None) -> None:
        super().__init__(
            in_channels,
            conv_block,
            None,
            branch3x3=[(384, 3, 3, 2)],
            branch3x3dbl=[(64, 1, 1), (96, 3, 3), (96, 3, 3, 2)],
        )


class InceptionC(_Mixed):
    def __init__(
        self, in_channels: int, channels_7x7: int, conv_block: Block | None = None
    ) -> None:
        point, row, column = ((channels_7x7, *size) for size in ((1, 1), (1, 7), (7, 1)))
        super().__init__(
            in_channels,
            conv_block,
            192,
            branch1x1=[(192, 1, 1)],
            branch7x7=[point, row, (192, 7, 1)],
            branch7x7dbl=[point, column, row, column, (192, 1, 7)],
        )


class InceptionD(_Mixed):
    def __init__(self, in_channels: int, conv_block: Block | None = None) -> None:
        super().__init__(
            in_channels,
            conv_block,
            None,
            branch3x3=[(192, 1, 1), (320, 3, 3, 2)],
            branch7x7x3=[(192, 1, 1), (192, 1, 7), (192, 7, 1), (192, 3, 3, 2)],
        )


class InceptionE(_Mixed):
    def __init__(self, in_channels: int, conv_block: Block | None = None) -> None:
        fork: list[Filter] = [(384, 1, 3), (384, 3, 1)]
        super().__init__(
            in_channels,
            conv_block,
            192,
            branch1x1=[(320, 1, 1)],
            branch3x3=[(384, 1, 1), fork],
            branch3x3dbl=[(448, 1, 1), (384, 3, 3), fork],
        )


class InceptionAux(nn.Module):
    """Scores from the middle of the network."""

    def __init__(self, in_channels: int, num_classes: int, conv_block: Block | None = None) -> None:
        unit = conv_block or BasicConv2d
        self.conv0 = unit(in_channels, 128, kernel_size=1)
        self.conv1 = unit(128, 768, kernel_size=5)
        self.fc = nn.Linear(768, num_classes)

    def execute(self, x: Var) -> Var:
        return self.fc(channel_means(self.conv1(self.conv0(nn.avg_pool2d(x, 5, 3)))))


_BLOCKS = (BasicConv2d, InceptionA, InceptionB, InceptionC, InceptionD, InceptionE, InceptionAux)


class Inception3(nn.Module):
    """`inception_blocks` can replace the stem's `BasicConv2d`, `InceptionA` to `E`, and `Aux`."""

    def __init__(
        self,
        num_classes: int = 1000,
        aux_logits: bool = True,
        inception_blocks: Sequence[Block] | None = None,
        init_weights: bool = True,
        dropout: float = 0.5,
    ) -> None:
        blocks: Sequence[Block] = _BLOCKS if inception_blocks is None else inception_blocks
        if len(blocks) != len(_BLOCKS):
            raise ArgumentError(f"Inception3: inception_blocks needs 7 classes, not {len(blocks)}")
        unit, a, b, c, d, e, auxiliary = blocks
        early = {
            "Conv2d_1a_3x3": unit(3, 32, kernel_size=3, stride=2),
            "Conv2d_2a_3x3": unit(32, 32, kernel_size=3),
            "Conv2d_2b_3x3": unit(32, 64, kernel_size=3, padding=1),
            "maxpool1": nn.MaxPool2d(3, 2),
            "Conv2d_3b_1x1": unit(64, 80, kernel_size=1),
            "Conv2d_4a_3x3": unit(80, 192, kernel_size=3),
            "maxpool2": nn.MaxPool2d(3, 2),
            "Mixed_5b": a(192, pool_features=32),
            "Mixed_5c": a(256, pool_features=64),
            "Mixed_5d": a(288, pool_features=64),
            "Mixed_6a": b(288),
            "Mixed_6b": c(768, channels_7x7=128),
            "Mixed_6c": c(768, channels_7x7=160),
            "Mixed_6d": c(768, channels_7x7=160),
            "Mixed_6e": c(768, channels_7x7=192),
        }
        for name, layer in early.items():
            self.add_module(name, layer)
        self._early = tuple(early)
        self.aux_logits = aux_logits
        self.AuxLogits = auxiliary(768, num_classes) if aux_logits else None
        self.Mixed_7a, self.Mixed_7b, self.Mixed_7c = d(768), e(1280), e(2048)
        self.dropout = nn.Dropout(dropout)
        self.fc = nn.Linear(2048, num_classes)
        if init_weights:
            initialize_convolutions(self)

    def execute(self, x: Var, auxiliary: bool = False) -> Var | tuple[Var, Var]:
        """The scores. With `auxiliary`, a pair of them and those of `AuxLogits`."""
        x = images(self, x)
        for name in self._early:
            x = getattr(self, name)(x)
        late = self.Mixed_7c(self.Mixed_7b(self.Mixed_7a(x)))
        scores = self.fc(self.dropout(channel_means(late)))
        if not auxiliary:
            return scores
        if self.AuxLogits is None:
            raise ArgumentError("Inception3: auxiliary=True needs a model with aux_logits=True")
        return scores, self.AuxLogits(x)


def _from_timm(state: State, model: nn.Module) -> State:
    """Either the file or the model may lack the auxiliary head."""
    head = {path: var for path, var in model.state_dict().items() if path.startswith("AuxLogits.")}
    return head | {
        path: var for path, var in state.items() if head or not path.startswith("AuxLogits.")
    }


inception_v3 = published("inception_v3", Inception3, "timm/inception_v3.tv_in1k", _from_timm)
