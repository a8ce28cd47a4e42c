"""`jt.mkl_ops`: convolutions and matrix products that run in oneDNN, whatever the flags say.

Each is the usual sum of products, under options that relay it, and so has gradients and fuses.
"""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral

from jtvm.errors import ArgumentError, DTypeError, ShapeError
from jtvm.graph import elementwise as ew
from jtvm.graph.indexing import IndexMap, index_map, reindex, reindex_reduce
from jtvm.graph.node import Node
from jtvm.graph.shapes import reduce, reshape
from jtvm.ir import expr
from jtvm.ir.dtypes import Shape
from jtvm.ops.fused.windows import Pair, Window, pair, window
from jtvm.settings import flag_scope
from jtvm.var import Var, wrap
from jtvm.var.operands import Operand, as_node

__all__ = ["mkl_conv", "mkl_conv_backward_w", "mkl_conv_backward_x", "mkl_matmul"]

# The axes of images are the batch, the channels, the rows and the columns.
_IMAGE, _FILTERS = "abcd", "oihw"


def _relayed(node: Node) -> Var:
    with flag_scope(compile_options={"mkl_ops": 1, "relay0": 1}):
        return wrap(node)


def _tensor(name: str, argument: str, operand: Operand, rank: int) -> Node:
    node = as_node(operand)
    if node.dtype != "float32":
        raise DTypeError(f"{name}: {argument} must be float32, not {node.dtype}")
    if len(node.shape) != rank:
        raise ShapeError(f"{name}: {argument} needs {rank} axes, not shape {list(node.shape)}")
    return node


def mkl_matmul(a: Operand, b: Operand, trans_a: bool = False, trans_b: bool = False) -> Var:
    """`a @ b` for two matrices, each of which may be transposed first."""
    left, right = _tensor("mkl_matmul", "a", a, 2), _tensor("mkl_matmul", "b", b, 2)
    turn_a, turn_b = (slice(None, None, -1 if turned else 1) for turned in (trans_a, trans_b))
    (rows, depth), (other_depth, columns) = left.shape[turn_a], right.shape[turn_b]
    if depth != other_depth:
        raise ShapeError(
            f"mkl_matmul: cannot multiply the shapes {list(left.shape)} and {list(right.shape)}, "
            f"whose summed axes have {depth} and {other_depth} elements"
        )
    terms = (rows, depth, columns)
    i, k, j = expr.axes_of(terms)
    product = ew.mul(
        reindex(left, index_map(terms, left.shape, (i, k)[turn_a])),
        reindex(right, index_map(terms, right.shape, (k, j)[turn_b])),
    )
    return _relayed(reduce("add", product, (1,), (rows, columns)))


class _Layouts:
    """The order of the axes of x, w and y."""

    def __init__(self, name: str, xformat: str, wformat: str, yformat: str) -> None:
        self.name = name
        self._formats = {"x": xformat, "w": wformat, "y": yformat or xformat}
        for tensor, given in self._formats.items():
            axes, other = (_FILTERS, "hwio") if tensor == "w" else (_IMAGE, "acdb")
            if not isinstance(given, str) or sorted(given) != sorted(axes):
                raise ArgumentError(
                    f"{name}: {tensor}format orders the letters {axes!r}, as {other!r} does, "
                    f"and cannot be {given!r}"
                )

    def order(self, tensor: str) -> list[int]:
        """Where each of the tensor's axes stands in NCHW or OIHW."""
        axes = _FILTERS if tensor == "w" else _IMAGE
        return [axes.index(axis) for axis in self._formats[tensor]]

    def read(self, tensor: str, argument: str, operand: Operand) -> tuple[Node, Shape]:
        """The node, and its shape in NCHW or OIHW order."""
        node, order = _tensor(self.name, argument, operand, 4), self.order(tensor)
        return node, tuple(node.shape[order.index(n)] for n in range(4))


class _Convolution:
    """All the products of a convolution. Its loops are n, g, m, c, y and x (places), h and w."""

    def __init__(
        self, layouts: _Layouts, x: Shape, filters: int, sliding: Window, groups: int
    ) -> None:
        self._layouts, self._sliding = layouts, sliding
        if x[1] % groups or filters % groups:
            raise ShapeError(
                f"{layouts.name}: groups={groups} must divide both the {x[1]} input channels and "
                f"the {filters} output channels"
            )
        places = sliding.places(layouts.name, x)
        sizes = (x[0], groups, filters // groups, x[1] // groups, *places, *sliding.size)
        self._extents = dict(zip("ngmcyxhw", sizes, strict=True))
        self._shapes = {
            "x": x,
            "w": (filters, x[1] // groups, *sliding.size),
            "y": (x[0], filters, *places),
        }

    def _map(self, tensor: str, loops: str) -> IndexMap:
        domain = tuple(self._extents[loop] for loop in loops)
        at, pixel = dict(zip(loops, expr.axes_of(domain), strict=True)), self._sliding.pixel
        channel, output = (at["g"] * self._extents[loop] + at[loop] for loop in "cm")
        indices = {
            "x": (at["n"], channel, pixel(0, at["y"], at["h"]), pixel(1, at["x"], at["w"])),
            "w": (output, at["c"], at["h"], at["w"]),
            "y": (at["n"], output, at["y"], at["x"]),
        }[tensor]
        return index_map(
            domain, self._shape(tensor), tuple(indices[n] for n in self._layouts.order(tensor))
        )

    def _shape(self, tensor: str) -> Shape:
        return tuple(self._shapes[tensor][n] for n in self._layouts.order(tensor))

    def compute(self, result: str, factors: Mapping[str, Node]) -> Var:
        for tensor, node in factors.items():
            if node.shape != self._shape(tensor):
                raise ShapeError(
                    f"{self._layouts.name}: the other arguments call for {tensor} of shape "
                    f"{list(self._shape(tensor))}, not {list(node.shape)}"
                )
        own = ("gm", "c", "h", "w") if result == "w" else ("n", "gm", "y", "x")
        kept = "".join(own[n] for n in self._layouts.order(result))
        summed = "".join(loop for loop in self._extents if loop not in kept)
        loops = summed + kept
        product = ew.mul(*(reindex(node, self._map(t, loops)) for t, node in factors.items()))
        if result == "x":
            return _relayed(reindex_reduce("add", product, self._map("x", loops)))
        total = reduce("add", product, tuple(range(len(summed))), product.shape[len(summed) :])
        return _relayed(reshape(total, self._shape(result)))


def _count(name: str, groups: int) -> int:
    if not isinstance(groups, Integral) or groups < 1:
        raise ArgumentError(f"{name}: groups is a positive integer, not {groups!r}")
    return int(groups)


def mkl_conv(
    x: Operand,
    w: Operand,
    strideh: int,
    stridew: int,
    padh: int,
    padw: int,
    dilh: int = 1,
    dilw: int = 1,
    groups: int = 1,
    xformat: str = "abcd",
    wformat: str = "oihw",
    yformat: str = "",
) -> Var:
    """The convolution of `x` with `w`. "abcd" is NCHW, "acdb" NHWC, and "" the format of `x`."""
    name = "mkl_conv"
    layouts = _Layouts(name, xformat, wformat, yformat)
    (images, x_shape), (filters, w_shape) = layouts.read("x", "x", x), layouts.read("w", "w", w)
    sliding = window(name, w_shape[2:], (strideh, stridew), (padh, padw), (dilh, dilw))
    convolution = _Convolution(layouts, x_shape, w_shape[0], sliding, _count(name, groups))
    return convolution.compute("y", {"x": images, "w": filters})


def _window(
    name: str, size: Shape, numbers: tuple[int, int, int], padw: int | None, dilation: Pair
) -> Window:
    """Without `padw`, the three numbers are the older one stride, padding and dilation."""
    if padw is None:
        return window(name, size, *numbers)
    return window(name, size, numbers[:2], (numbers[2], padw), dilation)


def mkl_conv_backward_x(
    w: Operand,
    dy: Operand,
    height: int,
    width: int,
    strideh: int,
    stridew: int,
    padh: int,
    padw: int | None = None,
    dilh: int = 1,
    dilw: int = 1,
    groups: int = 1,
    xformat: str = "abcd",
    wformat: str = "oihw",
    yformat: str = "abcd",
) -> Var:
    """The gradient of an input of `height` by `width`. `stride, padding, dilation` will also do."""
    name = "mkl_conv_backward_x"
    layouts, groups = _Layouts(name, xformat, wformat, yformat), _count(name, groups)
    (filters, w_shape), (gradient, y_shape) = layouts.read("w", "w", w), layouts.read("y", "dy", dy)
    sliding = _window(name, w_shape[2:], (strideh, stridew, padh), padw, (dilh, dilw))
    x_shape = (y_shape[0], w_shape[1] * groups, *pair(name, "height and width", (height, width)))
    convolution = _Convolution(layouts, x_shape, w_shape[0], sliding, groups)
    return convolution.compute("x", {"y": gradient, "w": filters})


def mkl_conv_backward_w(
    x: Operand,
    dy: Operand,
    kh: int,
    kw: int,
    strideh: int,
    stridew: int,
    padh: int,
    padw: int | None = None,
    dilh: int = 1,
    dilw: int = 1,
    groups: int = 1,
    xformat: str = "abcd",
    wformat: str = "oihw",
    yformat: str = "abcd",
) -> Var:
    """The gradient of filters of `kh` by `kw`. `stride, padding, dilation` will also do."""
    name = "mkl_conv_backward_w"
    layouts = _Layouts(name, xformat, wformat, yformat)
    (images, x_shape), (gradient, y_shape) = layouts.read("x", "x", x), layouts.read("y", "dy", dy)
    sliding = _window(name, (kh, kw), (strideh, stridew, padh), padw, (dilh, dilw))
    convolution = _Convolution(layouts, x_shape, y_shape[1], sliding, _count(name, groups))
    return convolution.compute("w", {"y": gradient, "x": images})
