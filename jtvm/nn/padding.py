"""Padding layers. `padding` is one number, or a pair for each axis from the last backwards."""

from __future__ import annotations

from jtvm.errors import ArgumentError
from jtvm.nn.module import Module
from jtvm.ops.fused.padding import pad
from jtvm.ops.fused.windows import Size
from jtvm.var import Var
from jtvm.var.arguments import integers


class _Pad(Module):
    _rank = 2
    _mode = "constant"
    value: float = 0

    def __init__(self, padding: Size) -> None:
        name, needed = type(self).__name__, 2 * self._rank
        margins = integers(padding, f"{name}: the sizes of the padding")
        if len(margins) not in (1, needed):
            raise ArgumentError(f"{name}: padding is one integer or {needed}, not {padding!r}")
        self.padding = margins * (needed // len(margins))

    def execute(self, x: Var) -> Var:
        return pad(x, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Size, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""


class ZeroPad3d(_Pad):
    """Pads the last three axes with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`."""


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last axis with a mirror image, which does not repeat the edge."""

    _rank = 1
    _mode = "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two axes with a mirror image, which does not repeat the edge."""

    _mode = "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three axes with a mirror image, which does not repeat the edge."""

    _rank = 3
    _mode = "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last axis with copies of the edge."""

    _rank = 1
    _mode = "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two axes with copies of the edge."""

    _mode = "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three axes with copies of the edge."""

    _rank = 3
    _mode = "replicate"


class CircularPad1d(_Pad):
    """Pads the last axis with the opposite end."""

    _rank = 1
    _mode = "circular"


class CircularPad2d(_Pad):
    """Pads the last two axes with the opposite end."""

    _mode = "circular"


class CircularPad3d(_Pad):
    """Pads the last three axes with the opposite end."""

    _rank = 3
    _mode = "circular"
