"""The single kernels on which the tuner meets MetaSchedule: float32, and images channels-last.

Each is written in NumPy, in jtvm and in tensor expressions, which are imported only when used.
The sizes are odd but not prime: MetaSchedule cuts a loop only by its divisors.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scripts.benchmark.agreement import largest_error
from scripts.benchmark.workloads import Array, noise

TOLERANCE = 1e-5  # of the largest element, against a float64 result


@dataclass(frozen=True)
class Problem(ABC):
    """Two operands and a result. The second operand and the result share their last axis."""

    @property
    @abstractmethod
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the operands."""

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @abstractmethod
    def in_numpy(self, a: Array, b: Array) -> Array: ...

    @abstractmethod
    def in_jtvm(self, a: Any, b: Any) -> Any: ...

    @abstractmethod
    def in_te(self, te: Any, a: Any, b: Any) -> Any: ...

    def operands(self) -> list[Array]:
        rng = np.random.default_rng(0)
        return [noise(rng, *shape) for shape in self.shapes]

    def error_of(self, result: Array) -> float:
        expected = self.in_numpy(*(operand.astype(np.float64) for operand in self.operands()))
        return largest_error(result, expected)


@dataclass(frozen=True)
class Matmul(Problem):
    rows: int = 495
    depth: int = 765
    columns: int = 405

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return (self.rows, self.depth), (self.depth, self.columns)

    @property
    def flops(self) -> int:
        return 2 * math.prod(astuple(self))

    def in_numpy(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)

    def in_jtvm(self, a: Any, b: Any) -> Any:
        return a @ b

    def in_te(self, te: Any, a: Any, b: Any) -> Any:
        k = te.reduce_axis((0, self.depth), "k")
        shape = a.shape[0], b.shape[1]
        return te.compute(shape, lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="product")


@dataclass(frozen=True)
class Convolution(Problem):
    """NHWC images and HWIO filters, with a stride of 1 and a padding of half the window."""

    batch: int = 5
    inputs: int = 45
    outputs: int = 75
    height: int = 27
    width: int = 35
    window: int = 3

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        images = self.batch, self.height, self.width, self.inputs
        return images, (self.window, self.window, self.inputs, self.outputs)

    @property
    def flops(self) -> int:
        return 2 * math.prod(astuple(self)) * self.window

    def in_numpy(self, a: Array, b: Array) -> Array:
        border = (self.window // 2,) * 2
        padded = np.pad(a, [(0, 0), border, border, (0, 0)])
        patches = sliding_window_view(padded, (self.window, self.window), axis=(1, 2))
        return np.tensordot(patches, b, axes=([4, 5, 3], [0, 1, 2]))

    def in_jtvm(self, a: Any, b: Any) -> Any:
        from jtvm import nn

        images, filters = a.transpose(0, 3, 1, 2), b.transpose(3, 2, 0, 1)
        return nn.conv2d(images, filters, padding=self.window // 2).transpose(0, 2, 3, 1)

    def in_te(self, te: Any, a: Any, b: Any) -> Any:
        from tvm import topi

        return topi.nn.conv2d_nhwc(a, b, stride=1, padding=self.window // 2, dilation=1)


PROBLEMS: dict[str, Problem] = {"matmul": Matmul(), "conv": Convolution()}
