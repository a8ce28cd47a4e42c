"""What PyTorch has no single call for. An answer sees this module as `ref`."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

Tensor = Any
IndexMap = Callable[..., Sequence[Any]]

_FOLDS = {"add": "sum", "multiply": "prod", "maximum": "amax", "minimum": "amin"}

_GAMMA_SHIFT = 24

NORM_EPS = 0.01


def gradients(loss: Tensor, targets: Sequence[Tensor]) -> list[Tensor]:
    # The term of zero reaches every target, and gives each gradient a history of its own.
    total = loss.sum() + 0 * sum((target * target).sum() for target in targets)
    return list(torch.autograd.grad(total, targets, create_graph=True))


class Adan:
    """From the formulas of its paper, with a gradient of zero before the first."""

    def __init__(self, parameters: Sequence[Tensor], lr: float, eps: float) -> None:
        self.lr, self.eps, self.steps = lr, eps, 0
        self.rows = [[x, *(torch.zeros_like(x) for _ in range(4))] for x in parameters]

    def step(self) -> None:
        self.steps += 1
        betas = 0.98, 0.92, 0.99
        for x, previous, *averages in self.rows:
            change = x.grad - previous
            terms = x.grad, change, (x.grad + betas[1] * change) ** 2
            mean, trend, square = (
                average.lerp_(term, 1 - beta) / (1 - beta**self.steps)
                for average, term, beta in zip(averages, terms, betas, strict=True)
            )
            x.sub_(self.lr * (mean + betas[1] * trend) / (square.sqrt() + self.eps))
            previous.copy_(x.grad)


def stepped(
    memory: dict[str, Any],
    make: Callable[..., Any],
    loss: Tensor,
    parameters: Sequence[Tensor],
    max_norm: float | None,
) -> list[Tensor]:
    """The parameters after a step. `memory` keeps the optimizer between rounds."""
    if not memory:
        memory["copies"] = [parameter.detach().clone() for parameter in parameters]
        memory["optimizer"] = make(memory["copies"])
    copies, slopes = memory["copies"], gradients(loss, parameters)
    if not all(slope.any() for slope in slopes):
        raise ValueError("a gradient of zero and none at all make different steps")
    for copy, value, slope in zip(copies, parameters, slopes, strict=True):
        copy.copy_(value.detach())
        copy.grad = slope.detach().clone()
    if max_norm:
        torch.nn.utils.clip_grad_norm_(copies, max_norm)
    memory["optimizer"].step()
    return [copy.clone() for copy in copies]


def through(layer: Any, weights: dict[str, Tensor], *inputs: Any) -> Any:
    given = torch.func.functional_call(layer, weights, inputs)
    return (given[0], *given[1]) if isinstance(layer, torch.nn.LSTM) else given


def assigned(x: Tensor, subscript: Any, value: Any) -> Tensor:
    result = x.clone()
    result[subscript] = value.to(x.dtype) if torch.is_tensor(value) else value
    return result


def numbers(x: Any) -> Tensor:
    """PyTorch refuses much arithmetic on bools and on Python's numbers."""
    x = torch.as_tensor(x)
    return x.long() if x.dtype == torch.bool else x


def alike(*operands: Any) -> list[Tensor]:
    tensors = list(map(numbers, operands))
    has_float = any(x.is_floating_point() for x in tensors)
    return [x.double() for x in tensors] if has_float else tensors


def wrapped(x: Tensor, dtype: str) -> Tensor:
    """Integers as they are after overflowing `dtype`, still in 64 bits. Floats stay."""
    return x if x.is_floating_point() else torch.from_numpy(x.numpy().astype(dtype).astype("int64"))


def round_away(x: Tensor) -> Tensor:
    return (x.abs() + 0.5).floor().copysign(x).detach()


def lgamma(x: Tensor) -> Tensor:
    """PyTorch's trigamma, the slope of its digamma, has only ten digits near 1."""
    shifted = (x + _GAMMA_SHIFT).lgamma() - sum((x + k).log() for k in range(_GAMMA_SHIFT))
    return x.lgamma().detach() + (shifted - shifted.detach())


def digamma(x: Tensor) -> Tensor:
    shifted = (x + _GAMMA_SHIFT).digamma() - sum(1 / (x + k) for k in range(_GAMMA_SHIFT))
    return x.digamma().detach() + (shifted - shifted.detach())


def binary_cross_entropy(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    """PyTorch's own adds 1e-12 to the divisors of its second derivative."""
    losses = -target * x.log() - (1 - target) * (-x).log1p()
    return losses.sum() if reduction == "sum" else losses


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_causal: bool = False,
    attn_mask: Tensor = 0,
) -> Tensor:
    scores = query @ key.transpose(-1, -2) / math.sqrt(query.shape[-1]) + attn_mask
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    return scores.softmax(-1) @ value


def attention_of_projected(x: Tensor, heads: int, weight: Tensor, bias: Tensor) -> Tensor:
    """Queries, keys and values come side by side, so that the caller can mark their rounding."""
    width = len(weight)
    unchanged = torch.eye(width).repeat(3, 1)
    return torch.nn.functional.multi_head_attention_forward(
        *x.chunk(3, -1), width, heads, unchanged, None, None, None, False, 0.0, weight, bias
    )


def elu(x: Tensor, alpha: float) -> Tensor:
    """At zero, PyTorch's own takes one side for its gradient and the other for that one's."""
    return torch.where(x > 0, x, alpha * torch.where(x > 0, 0, x).expm1())


def sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x.detach(), x.sign())


def folded(combine: Callable[..., Tensor], x: Tensor, axis: int, start: int) -> Tensor:
    rest = [size for n, size in enumerate(x.shape) if n != axis % x.ndim]
    return functools.reduce(combine, x.unbind(axis), torch.full(rest, start).to(x.dtype))


def _positions(domain: Sequence[int], target: Sequence[int], mapping: IndexMap) -> list[Tensor]:
    """For each point of the domain, its flat position in the target, and whether it is inside."""
    axes = torch.meshgrid(*map(torch.arange, domain), indexing="ij")
    flat, inside = torch.zeros(domain, dtype=torch.long), torch.ones(domain, dtype=torch.bool)
    for index, size in zip(mapping(*axes), target, strict=True):
        flat, inside = flat * size + index, inside & (index >= 0) & (index < size)
    return [flat, inside]


def reindex(x: Tensor, shape: Sequence[int], mapping: IndexMap, overflow: float = 0) -> Tensor:
    flat, inside = _positions(shape, x.shape, mapping)
    padded = torch.cat([x.flatten(), torch.full([1], overflow).to(x.dtype)])
    return padded[torch.where(inside, flat, x.numel())]


def reindex_reduce(
    y: Tensor, op: str, shape: Sequence[int], mapping: IndexMap, start: float
) -> Tensor:
    flat, inside = _positions(y.shape, shape, mapping)
    result = torch.full([math.prod(shape)], start, dtype=y.dtype)
    return result.scatter_reduce(0, flat[inside], y[inside], _FOLDS[op]).reshape(shape)


def ranked(x: Tensor, axis: int, descending: bool, start: int, count: int) -> list[Tensor]:
    """Some of the values and indices of a stable sort."""
    both = x.sort(dim=axis, descending=descending, stable=True)
    return [part.narrow(axis, start, count) for part in both]


def unsuppressed(boxes: Tensor, limit: float) -> Tensor:
    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low + 1).clamp(0).prod()

    def overlap(a: Tensor, b: Tensor) -> Tensor:
        shared = area(a[:2].maximum(b[:2]), a[2:4].minimum(b[2:4]))
        return shared / (area(a[:2], a[2:4]) + area(b[:2], b[2:4]) - shared)

    return greedy(
        boxes[:, 4].argsort(descending=True, stable=True).tolist(),
        lambda i, j: overlap(boxes[i], boxes[j]) > limit,
    )


def greedy(order: Sequence[int], clashes: Callable[[int, int], Any]) -> Tensor:
    kept: list[int] = []
    for n in order:
        kept += [n] * (not any(clashes(n, other) for other in kept))
    return torch.tensor(kept, dtype=torch.long)


def grid_of(images: Tensor, per_row: int, padding: int) -> Tensor:
    count, channels, height, width = images.shape
    columns = min(per_row, count)
    rows = -(-count // columns)
    cells = torch.nn.functional.pad(
        images, (padding, 0, padding, 0, 0, 0, 0, rows * columns - count)
    )
    cells = cells.reshape(rows, columns, channels, height + padding, width + padding)
    whole = cells.permute(2, 0, 3, 1, 4).reshape(channels, rows * (height + padding), -1)
    return torch.nn.functional.pad(whole, (0, padding, 0, padding))


def normalised(shaken: Callable[[Tensor], Tensor], x: Tensor, axes: Iterable[int]) -> Tensor:
    """PyTorch's own norms treat their statistics as constants in a third derivative."""
    axes = list(axes)
    # The mean is rounded, so the centred values of a narrow spread do not quite add up to zero.
    centred = x - shaken(x.mean(axes, keepdim=True))
    return centred / (centred.square().mean(axes, keepdim=True) + NORM_EPS).sqrt()


def _by_channel(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return (x.movedim(1, -1) * scale + shift).movedim(-1, 1)


def group_norm(
    shaken: Callable[[Tensor], Tensor], x: Tensor, groups: int, scale: Tensor, shift: Tensor
) -> Tensor:
    grouped = normalised(shaken, x.reshape(len(x), groups, -1), [2])
    return _by_channel(grouped.reshape(x.shape), scale, shift)


def batch_norm(
    shaken: Callable[[Tensor], Tensor], x: Tensor, scale: Tensor, shift: Tensor
) -> Tensor:
    return _by_channel(normalised(shaken, x, [0, *range(2, x.ndim)]), scale, shift)


def geometric_entropy(logits: Tensor) -> Tensor:
    """PyTorch's own loses all its digits where a success is rare."""
    log_sigmoid = torch.nn.functional.logsigmoid
    # The product is 1 long before its factors leave the range of a float64.
    bounded = logits.clamp(min=-100)
    return -log_sigmoid(logits) - log_sigmoid(-bounded) * (-bounded).exp()
