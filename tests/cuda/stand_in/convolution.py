"""A convolution and its two gradients in NumPy, tap by tap, as cuDNN defines them."""

import dataclasses

import numpy as np

from tests.cuda.stand_in.vendor import DeviceArray


@dataclasses.dataclass(frozen=True)
class Convolution:
    """x is [N, G * C, ...], w is [G * K, C, ...] and y is [N, G * K, ...].

    The result is y for the direction "FORWARD", x for "BWD_DATA" and w for "BWD_FILTER".
    """

    direction: str
    x: DeviceArray
    w: DeviceArray
    y: DeviceArray
    strides: tuple
    dilations: tuple
    pre_paddings: tuple
    post_paddings: tuple
    is_flipped: bool
    alpha: float
    beta: float
    compute_dtype: np.dtype
    # The engine's numerical notes, such as "TENSOR_CORE" and "NONDETERMINISTIC".
    notes: frozenset
    workspace_bytes: int

    @property
    def groups(self):
        return self.x.shape[1] // self.w.shape[1]

    @property
    def uses_tf32(self):
        is_allowed = bool(self.notes & {"TENSOR_CORE", "DOWN_CONVERT_INPUTS"})
        is_allowed &= "FULL_PRECISION_MATH" not in self.notes
        return is_allowed and self.x.dtype == self.compute_dtype == np.float32

    @property
    def result(self):
        return {"FORWARD": self.y, "BWD_DATA": self.x, "BWD_FILTER": self.w}[self.direction]

    def _values(self, tensor):
        if tensor is self.result:
            return np.zeros(tensor.shape, self.compute_dtype)
        return np.ascontiguousarray(tensor.read(self.compute_dtype, self.uses_tf32))

    def _window(self, tap):
        """The positions of the padded x that one tap meets."""
        axes = zip(
            tap, self.w.shape[2:], self.y.shape[2:], self.strides, self.dilations, strict=True
        )
        for offset, taps, outputs, stride, dilation in axes:
            first = (taps - 1 - offset if self.is_flipped else offset) * dilation
            yield slice(first, first + (outputs - 1) * stride + 1, stride)

    def run(self):
        x, w, y = map(self._values, (self.x, self.w, self.y))
        paddings = list(zip(self.pre_paddings, self.post_paddings, strict=True))
        x = np.pad(x, [(0, 0), (0, 0), *paddings])
        batch, channels, groups = len(x), w.shape[1], self.groups
        filters = w.reshape(groups, -1, *w.shape[1:])
        responses = y.reshape(batch, groups, len(w) // groups, -1)
        for tap in np.ndindex(w.shape[2:]):
            window, weights = x[(..., *self._window(tap))], filters[(..., *tap)]
            if self.direction == "BWD_DATA":
                window += (weights.mT @ responses).reshape(window.shape)
                continue
            images = window.reshape(batch, groups, channels, -1)
            if self.direction == "FORWARD":
                responses += weights @ images
            else:
                weights += (responses @ images.mT).sum(0)
        sizes = zip(paddings, x.shape[2:], strict=True)
        x = x[(..., *(slice(before, size - after) for (before, after), size in sizes))]
        values = {"FORWARD": y, "BWD_DATA": x, "BWD_FILTER": w}[self.direction]
        self.result.blend(self.alpha, values, self.beta)
