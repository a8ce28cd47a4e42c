"""The workloads in PyTorch, eager or under `torch.compile`."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.benchmark import odd_workloads as odd
from scripts.benchmark import workloads as spec
from scripts.benchmark.workloads import Array, Batch, Workload


def perceptron(widths: tuple[int, ...]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class Norms(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.group_norm = nn.GroupNorm(spec.NORM_GROUPS, spec.NORM_CHANNELS)
        self.batch_norm = nn.BatchNorm2d(spec.NORM_CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return self.batch_norm(functional.silu(self.group_norm(x))).tanh_() + x


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3, 1)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride != 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        branch = self.second(self.first(x).relu_())
        return branch.add_(self.shortcut(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvNorm(3, spec.RESNET_STEM, 7, 2)
        self.max_pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.blocks = nn.Sequential(*(ResidualBlock(*block) for block in spec.RESNET_BLOCKS))
        self.average_pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(spec.RESNET_FEATURES, spec.CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(self.max_pool(self.stem(x).relu_()))
        return self.head(self.average_pool(x).flatten(1))


class TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def attend(self, x: Tensor) -> Tensor:
        batch, tokens, width = x.shape
        q, k, v = (
            part.view(batch, tokens, spec.GPT_HEADS, -1).transpose(1, 2)
            for part in self.qkv(x).split(width, dim=2)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.project(mixed.transpose(1, 2).reshape(batch, tokens, width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(self.attention_norm(x))
        return x + self.contract(functional.gelu(self.expand(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self, depth: int = spec.GPT_BLOCKS) -> None:
        super().__init__()
        width = spec.GPT_WIDTH
        self.token = nn.Embedding(spec.GPT_VOCABULARY, width)
        self.position = nn.Embedding(spec.GPT_TOKENS, width)
        self.blocks = nn.Sequential(*(TransformerBlock(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, spec.GPT_VOCABULARY)

    def forward(self, text: Tensor) -> Tensor:
        x = self.token(text) + self.position(torch.arange(text.shape[1], device=text.device))
        return self.head(self.norm(self.blocks(x))).reshape(-1, spec.GPT_VOCABULARY)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        super().__init__()
        hidden = odd.MOBILENET_EXPANSION * inputs
        self.expand = ConvNorm(inputs, hidden, 1, 1)
        self.depthwise = ConvNorm(hidden, hidden, size, stride, groups=hidden)
        self.project = ConvNorm(hidden, outputs, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.project(functional.relu6(self.depthwise(functional.relu6(self.expand(x)))))
        return y.add_(x) if y.shape == x.shape else y


class MobileNet(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.stem = ConvNorm(3, odd.MOBILENET_STEM, 3, 2)
        self.blocks = nn.Sequential(*(InvertedResidual(*b) for b in odd.mobilenet_blocks(depth)))
        self.head = nn.Linear(odd.MOBILENET_FEATURES, odd.MOBILENET_CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(functional.relu6(self.stem(x)))
        return self.head(functional.adaptive_avg_pool2d(x, 1).flatten(1))


def double_conv(inputs: int, outputs: int) -> nn.Module:
    first, second = (nn.Conv2d(channels, outputs, 3, padding=1) for channels in (inputs, outputs))
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([double_conv(*widths) for widths in odd.UNET_DOWN])
        self.enlarge = nn.ModuleList([nn.ConvTranspose2d(*widths, 2, 2) for widths in odd.UNET_UP])
        self.up = nn.ModuleList([double_conv(*widths) for widths in odd.UNET_UP])
        self.head = nn.Conv2d(odd.UNET_WIDTHS[0], odd.UNET_CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for level in self.down:
            skips.append(level(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for enlarge, level in zip(self.enlarge, self.up, strict=True):
            x = level(torch.cat([skips.pop(), enlarge(x)], 1))
        return self.head(x)


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.token = nn.Embedding(odd.LSTM_VOCABULARY, odd.LSTM_EMBEDDING)
        self.lstm = nn.LSTM(odd.LSTM_EMBEDDING, odd.LSTM_HIDDEN)
        self.head = nn.Linear(odd.LSTM_HIDDEN, odd.LSTM_VOCABULARY)

    def forward(self, text: Tensor) -> Tensor:
        outputs, _ = self.lstm(self.token(text))
        return self.head(outputs).reshape(-1, odd.LSTM_VOCABULARY)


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


class TorchTrainer:
    def __init__(self, workload: Workload, *, mode: str | None, channels_last: bool) -> None:
        """`mode` is that of `torch.compile`, or None for eager."""
        self.device, self.dtype = workload.setup.device, getattr(torch, workload.setup.dtype)
        if self.device == "cuda":
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = workload.setup.allows_tf32
            torch.backends.cuda.matmul.allow_tf32 = workload.setup.allows_tf32
            if mode:
                from torch._inductor import config

                # It would keep the choices that were timed while others used the GPU.
                config.autotune_local_cache = False
        self.model = MODELS[workload.name](workload.depth)
        self.model.load_state_dict(
            {name: torch.from_numpy(values) for name, values in workload.weights().items()}
        )
        self.model.to(self.device, self.dtype)
        self.channels_last, self.is_graphed = channels_last, mode == "reduce-overhead"
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
        self.loss = functional.mse_loss if workload.loss == "mse" else functional.cross_entropy
        # torch.compile leaves nn.LSTM to its fused kernel, and compiles what is around it.
        whole = not any(isinstance(module, nn.LSTM) for module in self.model.modules())
        self.forward = (
            torch.compile(self._forward, fullgraph=whole, mode=mode) if mode else self._forward
        )
        parameters = self.model.parameters()
        # On the CPU, PyTorch's fused SGD leaves most of a bfloat16 tensor as it was.
        fuses_sgd = self.device == "cuda" or self.dtype == torch.float32
        self.optimizer = (
            torch.optim.SGD(parameters, lr=spec.SGD_LR, momentum=spec.SGD_MOMENTUM, fused=fuses_sgd)
            if workload.optimizer == "sgd"
            else torch.optim.Adam(parameters, lr=spec.ADAM_LR, fused=True)
        )

    def _forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        if self.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
            if targets.ndim == 4:
                targets = targets.contiguous(memory_format=torch.channels_last)
        return self.loss(self.model(inputs), targets)

    def upload(self, batch: Batch) -> tuple[Tensor, ...]:
        return tuple(
            torch.tensor(x, dtype=self.dtype if x.dtype.kind == "f" else torch.int64).to(
                self.device
            )
            for x in batch
        )

    def step(self, inputs: Tensor, targets: Tensor) -> float:
        self.optimizer.zero_grad()
        if self.is_graphed:
            torch.compiler.cudagraph_mark_step_begin()
        loss = self.forward(inputs, targets)
        loss.backward()
        self.optimizer.step()
        value = float(loss.item())
        if self.device == "cuda":
            torch.cuda.synchronize()
        return value

    def weights(self) -> Iterator[tuple[str, Array]]:
        for name, value in self.model.state_dict().items():
            yield name, value.float().numpy(force=True)
        if self.dtype != torch.float32:
            key = "exp_avg" if isinstance(self.optimizer, torch.optim.Adam) else "momentum_buffer"
            for name, parameter in self.model.named_parameters():
                momentum = self.optimizer.state[parameter][key]
                yield name + spec.MOMENTUM, momentum.float().numpy(force=True)

    def release_idle_memory(self) -> None:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def peak_gpu_bytes(self) -> int:
        return int(torch.cuda.max_memory_reserved())
