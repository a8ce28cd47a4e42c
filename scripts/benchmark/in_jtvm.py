"""The workloads in jtvm."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

import jtvm as jt
from jtvm import nn
from jtvm.runtime.memory import memory_in_use
from scripts.benchmark import odd_workloads as odd
from scripts.benchmark import workloads as spec
from scripts.benchmark.workloads import Array, Batch, Workload


def perceptron(widths: tuple[int, ...]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class Norms(nn.Module):
    def __init__(self) -> None:
        self.group_norm = nn.GroupNorm(spec.NORM_GROUPS, spec.NORM_CHANNELS)
        self.batch_norm = nn.BatchNorm2d(spec.NORM_CHANNELS)

    def execute(self, x: jt.Var) -> jt.Var:
        return jt.tanh(self.batch_norm(nn.silu(self.group_norm(x)))) + x


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, groups: int = 1) -> None:
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def execute(self, x: jt.Var) -> jt.Var:
        return self.norm(self.conv(x))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3, 1)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride != 1 else None

    def execute(self, x: jt.Var) -> jt.Var:
        branch = self.second(nn.relu(self.first(x)))
        return nn.relu(branch + (x if self.shortcut is None else self.shortcut(x)))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        self.stem = ConvNorm(3, spec.RESNET_STEM, 7, 2)
        self.max_pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.blocks = nn.Sequential(*(ResidualBlock(*block) for block in spec.RESNET_BLOCKS))
        self.average_pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(spec.RESNET_FEATURES, spec.CLASSES)

    def execute(self, x: jt.Var) -> jt.Var:
        x = self.blocks(self.max_pool(nn.relu(self.stem(x))))
        return self.head(self.average_pool(x).reshape(x.shape[0], -1))


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)
        self._visible = jt.array(np.tri(spec.GPT_TOKENS, dtype=bool))

    def attend(self, x: jt.Var) -> jt.Var:
        batch, tokens, width = x.shape
        q, k, v = (
            part.reshape(batch, tokens, spec.GPT_HEADS, -1).transpose(1, 2)
            for part in self.qkv(x).split(width, dim=2)
        )
        scores = q @ k.transpose(2, 3) * (1 / math.sqrt(q.shape[-1]))
        attention = nn.softmax(jt.where(self._visible, scores, -math.inf), dim=-1)
        return self.project((attention @ v).transpose(1, 2).reshape(batch, tokens, width))

    def execute(self, x: jt.Var) -> jt.Var:
        x = x + self.attend(self.attention_norm(x))
        return x + self.contract(nn.gelu(self.expand(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self, depth: int = spec.GPT_BLOCKS) -> None:
        width = spec.GPT_WIDTH
        self.token = nn.Embedding(spec.GPT_VOCABULARY, width)
        self.position = nn.Embedding(spec.GPT_TOKENS, width)
        self.blocks = nn.Sequential(*(TransformerBlock(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, spec.GPT_VOCABULARY)

    def execute(self, text: jt.Var) -> jt.Var:
        x = self.token(text) + self.position(jt.arange(text.shape[1]))
        return self.head(self.norm(self.blocks(x))).reshape(-1, spec.GPT_VOCABULARY)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        hidden = odd.MOBILENET_EXPANSION * inputs
        self.expand = ConvNorm(inputs, hidden, 1, 1)
        self.depthwise = ConvNorm(hidden, hidden, size, stride, groups=hidden)
        self.project = ConvNorm(hidden, outputs, 1, 1)

    def execute(self, x: jt.Var) -> jt.Var:
        y = self.project(self.depthwise(self.expand(x).clamp(0, 6)).clamp(0, 6))
        return x + y if y.shape == x.shape else y


class MobileNet(nn.Module):
    def __init__(self, depth: int) -> None:
        self.stem = ConvNorm(3, odd.MOBILENET_STEM, 3, 2)
        self.blocks = nn.Sequential(*(InvertedResidual(*b) for b in odd.mobilenet_blocks(depth)))
        self.head = nn.Linear(odd.MOBILENET_FEATURES, odd.MOBILENET_CLASSES)

    def execute(self, x: jt.Var) -> jt.Var:
        return self.head(self.blocks(self.stem(x).clamp(0, 6)).mean([2, 3]))


def double_conv(inputs: int, outputs: int) -> nn.Module:
    first, second = (nn.Conv2d(channels, outputs, 3, padding=1) for channels in (inputs, outputs))
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


class UNet(nn.Module):
    def __init__(self) -> None:
        self.down = nn.ModuleList([double_conv(*widths) for widths in odd.UNET_DOWN])
        self.enlarge = nn.ModuleList([nn.ConvTranspose2d(*widths, 2, 2) for widths in odd.UNET_UP])
        self.up = nn.ModuleList([double_conv(*widths) for widths in odd.UNET_UP])
        self.head = nn.Conv2d(odd.UNET_WIDTHS[0], odd.UNET_CLASSES, 1)

    def execute(self, x: jt.Var) -> jt.Var:
        skips: list[jt.Var] = []
        for level in self.down:
            skips.append(level(nn.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for enlarge, level in zip(self.enlarge, self.up, strict=True):
            x = level(jt.concat([skips.pop(), enlarge(x)], 1))
        return self.head(x)


class LSTM(nn.Module):
    """One layer over `[time, batch, inputs]`, unrolled. The weights have PyTorch's names."""

    def __init__(self, inputs: int, hidden: int) -> None:
        self.weight_ih_l0, self.bias_ih_l0 = jt.zeros((4 * hidden, inputs)), jt.zeros(4 * hidden)
        self.weight_hh_l0, self.bias_hh_l0 = jt.zeros((4 * hidden, hidden)), jt.zeros(4 * hidden)

    def execute(self, x: jt.Var) -> jt.Var:
        hidden = cell = jt.zeros((x.shape[1], self.weight_hh_l0.shape[1]), x.dtype)
        outputs = []
        for from_input in nn.linear(x, self.weight_ih_l0, self.bias_ih_l0):
            gates = from_input + nn.linear(hidden, self.weight_hh_l0, self.bias_hh_l0)
            write, keep, candidate, read = gates.chunk(4, dim=1)
            cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
            hidden = read.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return jt.stack(outputs)


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        self.token = nn.Embedding(odd.LSTM_VOCABULARY, odd.LSTM_EMBEDDING)
        self.lstm = LSTM(odd.LSTM_EMBEDDING, odd.LSTM_HIDDEN)
        self.head = nn.Linear(odd.LSTM_HIDDEN, odd.LSTM_VOCABULARY)

    def execute(self, text: jt.Var) -> jt.Var:
        return self.head(self.lstm(self.token(text))).reshape(-1, odd.LSTM_VOCABULARY)


# Each takes the workload's depth.
MODELS: dict[str, Callable[[int], nn.Module]] = {
    "tiny": lambda _: perceptron(spec.TINY_WIDTHS),
    "mlp": lambda depth: perceptron(spec.mlp_widths(depth)),
    "norm": lambda _: Norms(),
    "resnet18": lambda _: ResNet18(),
    "gpt": GPT,
    "mobilenet": MobileNet,
    "unet": lambda _: UNet(),
    "lstm": lambda _: LanguageModel(),
}


class JtvmTrainer:
    def __init__(self, workload: Workload, *, jit: bool = False) -> None:
        self.setup = workload.setup
        if self.setup.device == "cuda":
            jt.flags.use_cuda, jt.flags.cuda_allow_tf32 = 1, int(self.setup.allows_tf32)
        self.model = MODELS[workload.name](workload.depth)
        self.model.load_state_dict(workload.weights(), strict=True)
        if self.setup.dtype != "float32":
            self.model.to(self.setup.dtype)
        self.loss = nn.mse_loss if workload.loss == "mse" else nn.cross_entropy_loss
        parameters = self.model.parameters()
        self.optimizer = (
            jt.optim.SGD(parameters, lr=spec.SGD_LR, momentum=spec.SGD_MOMENTUM)
            if workload.optimizer == "sgd"
            else jt.optim.Adam(parameters, lr=spec.ADAM_LR)
        )
        self.train = jt.jit(self._train) if jit else self._train

    def _train(self, inputs: jt.Var, targets: jt.Var) -> jt.Var:
        loss = self.loss(self.model(inputs), targets)
        self.optimizer.step(loss)
        return loss

    def upload(self, batch: Batch) -> tuple[jt.Var, ...]:
        arrays = (jt.array(x, self.setup.dtype if x.dtype.kind == "f" else None) for x in batch)
        return tuple(array.stop_grad().sync() for array in arrays)

    def step(self, inputs: jt.Var, targets: jt.Var) -> float:
        loss = self.train(inputs, targets)
        if self.setup.device == "cuda":
            loss.sync(device_sync=True)
        return float(loss.item())

    def weights(self) -> Iterator[tuple[str, Array]]:
        for name, value in self.model.state_dict().items():
            yield name, value.numpy().astype("float32", copy=False)
        if self.setup.dtype != "float32":
            (group,) = self.optimizer.param_groups
            momenta = group["m" if isinstance(self.optimizer, jt.optim.Adam) else "values"]
            for (name, _), momentum in zip(self.model.named_parameters(), momenta, strict=True):
                yield name + spec.MOMENTUM, momentum.numpy()

    def release_idle_memory(self) -> None:
        jt.gc()

    def peak_gpu_bytes(self) -> int:
        """The pools and the work space only grow, while the steps are all alike."""
        held = memory_in_use(jt.get_device().gpu)
        return held["pool"] + held["arena"]
