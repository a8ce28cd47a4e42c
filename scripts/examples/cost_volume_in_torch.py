"""The cost volume of `cost_volume.py`, in the ways that PyTorch's operators can compose it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional


def by_shifts(a: Tensor, padded: Tensor, side: int) -> Tensor:
    """A product for each displacement, as most optical-flow code has it."""
    h, w = a.shape[2:]
    shifted = (padded[..., y : y + h, x : x + w] for y in range(side) for x in range(side))
    return torch.stack([(a * b).sum(1) for b in shifted], 1).unflatten(1, (side, side))


def by_unfolding(a: Tensor, padded: Tensor, side: int) -> Tensor:
    """One product with a view of all the windows."""
    h, w = a.shape[2:]
    return (a[:, :, None, None] * padded.unfold(2, h, 1).unfold(3, w, 1)).sum(1)


def by_matmul(a: Tensor, padded: Tensor, side: int) -> Tensor:
    """All pairs of pixels of two rows as a matrix product, of which a band is kept."""
    h, w = a.shape[2:]
    rows, columns = a.permute(0, 2, 3, 1).contiguous(), padded.transpose(1, 2).contiguous()
    bands = []
    for y in range(side):
        pairs = (rows @ columns[:, y : y + h]).flatten(2)
        bands.append(pairs.unfold(2, side, w + side).permute(0, 3, 1, 2))
    return torch.stack(bands, 1)


def torch_steps(
    data: Sequence[NDArray[Any]], radius: int, with_compile: bool
) -> dict[str, Callable[[], Sequence[Tensor]]]:
    """For each spelling, the function that gives the volume and both gradients."""
    a, b, dout = map(torch.tensor, data)
    inputs = a.requires_grad_(), b.requires_grad_()

    def forward(spelling: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
        return spelling(a, functional.pad(b, [radius] * 4), 2 * radius + 1)

    def step(function: Callable[..., Tensor]) -> list[Tensor]:
        volume = function(*inputs)
        return [volume, *torch.autograd.grad(volume, inputs, dout)]

    steps: dict[str, Callable[[], Sequence[Tensor]]] = {}
    for spelling in (by_shifts, by_unfolding, by_matmul):
        name, function = spelling.__name__.replace("_", " "), partial(forward, spelling)
        steps[f"PyTorch {name}"] = partial(step, function)
        # The shifts take over a minute to compile, and the windows get a wrong gradient.
        if with_compile and spelling is by_matmul:
            steps[f"torch.compile {name}"] = partial(step, torch.compile(function))
    return steps
