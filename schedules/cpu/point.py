"""A kernel's values at one point of its loops, for one element or for a vector of them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping

from jtvm.ir import expr
from jtvm.ir.dtypes import FLOATS, ITEMSIZE
from jtvm.ir.expr import TRUE, Atom, Expr
from jtvm.ir.kernel import (
    ASSIGN,
    Apply,
    Fold,
    Kernel,
    Literal,
    Load,
    Position,
    Scalar,
    Store,
    needed_by,
)
from jtvm.ir.sizes import Size
from jtvm.schedules import scalar
from jtvm.schedules.cpu.program import Frame
from jtvm.schedules.indices import IndexLowering, narrowest_type
from jtvm.schedules.numbers import Share, number, rounded
from jtvm.schedules.tir import Integer, PrimExpr, Span, cast, dtype_of, int64, load, quotient, tirx
from jtvm.schedules.unrolling import MULTIPLY_ADD

_AVX_BYTES = 32
_NARROW_LANES = 8
# Each further width is a further copy of the loop's body.
_TAIL_LANES = (16, 4, 1)


def vector_widths(lanes: int, extent: int | Size | None) -> list[int]:
    """The falling widths of the vectors that cover a loop, whose extent may not be known.

    All are powers of two: LLVM miscompiles masked loads of other widths.
    """
    if extent is None:
        return sorted({lanes, min(lanes, _NARROW_LANES), 1}, reverse=True)
    widths = []
    if isinstance(extent, Size):
        for width in sorted({lanes, *(min(lanes, n) for n in _TAIL_LANES)}, reverse=True):
            widths.append(width)
            if extent % width == 0:
                break
        return widths
    for width in sorted({lanes, *(min(lanes, n) for n in (_NARROW_LANES, 4, 2, 1))}, reverse=True):
        if extent >= width:
            widths.append(width)
            extent %= width
    return widths


def stored_whole(value: PrimExpr) -> PrimExpr:
    """For a choice between what memory holds and something new. LLVM would store only the new
    lanes, under a mask, which takes several times as long on some CPUs.
    """
    return rounded(value) if dtype_of(value) in FLOATS else value


def _unforeseeable(mask: PrimExpr, bits: int) -> PrimExpr:
    """Under AVX, LLVM reads a whole register unmasked if it finds late that no lane is wanted."""
    signs = tirx.Select(mask, number(-1, f"int{bits}"), number(0, f"int{bits}"))
    fenced = rounded(tirx.reinterpret(f"float{bits}", signs))
    return tirx.LT(tirx.reinterpret(f"int{bits}", fenced), number(0, f"int{bits}"))


class Point:
    """Emits each value once, when it is first asked for. Inner points see what outer ones know.

    Along `vector_axis` the point stands for `lanes` neighbours. A value that changes along it is
    an expression of the builder's `lane`, and any other is a plain scalar.
    """

    def __init__(self, frame: Frame, kernel: Kernel | None = None) -> None:
        self.frame = frame
        self.kernel = kernel or frame.kernel
        self.builder = frame.builder
        self.indices: dict[int, Integer] = {}
        self.vector_axis: int | None = None
        self.lanes = 1
        self.known: ChainMap[int, PrimExpr] = ChainMap()

    def at(self, indices: Mapping[int, Integer]) -> Point:
        inner = Point(self.frame, self.kernel)
        inner.indices = {**self.indices, **indices}
        inner.vector_axis, inner.lanes = self.vector_axis, self.lanes
        inner.known = self.known.new_child()
        return inner

    def along(self, axis: int, first: Integer, lanes: int) -> Point:
        inner = self.at({axis: first})
        inner.vector_axis, inner.lanes = axis, lanes
        return inner

    @property
    def lane(self) -> Integer:
        return self.builder.lane_of(self.lanes)

    def extent(self, axis: int) -> Integer:
        extent = self.kernel.extents[axis]
        return self.frame.size(extent.const) if extent.is_const else self.index(extent)

    def hoist(self, roots: Iterable[int]) -> None:
        """Emit now what the roots need and no inner loop can change."""
        for n in needed_by(self.kernel.values, roots, through_folds=False):
            if self.kernel.value_axes[n] <= self.indices.keys():
                self.value(n)

    def value(self, n: int) -> PrimExpr:
        if n not in self.known:
            lanes = self._lanes_of(self.kernel.value_axes[n])
            self.known[n] = self.builder.let(self._compute(n, self.builder.sharing(lanes)), lanes)
        return self.known[n]

    def _lanes_of(self, axes: frozenset[int]) -> int:
        return self.lanes if self.vector_axis in axes else 1

    def _compute(self, n: int, share: Share) -> PrimExpr:
        match self.kernel.values[n]:
            case Apply(_, op, args) if op == MULTIPLY_ADD:
                return scalar.accumulate_product(*map(self.value, args))
            case Apply(dtype, op, args):
                return scalar.apply(op, [self.value(arg) for arg in args], dtype, share)
            case Load(dtype, operand) as access:
                stored = self.kernel.operands[operand].dtype
                element = scalar.from_memory(self._load(access), stored)
                return element if stored == dtype else scalar.convert(element, dtype, share)
            case Literal(dtype, value):
                return scalar.literal(value, dtype)
            case Scalar(dtype, slot):
                return scalar.from_argument(self.frame.arguments[slot], dtype, share)
            case Position("bool", index):
                return self.condition(index)
            case Position(dtype, index):
                return scalar.convert(share(self._lowering(index).integer(index)), dtype, share)
            case Fold():
                raise AssertionError(f"value {n} is read before its loops have run")

    def _lowering(self, x: Expr, first_lane: bool = False) -> IndexLowering:
        lanes = 1 if first_lane else self._lanes_of(self.kernel.axes_of(x))
        dtype = narrowest_type(x) if lanes > 1 else "int64"

        def variable(atom: Atom) -> PrimExpr:
            which = atom.data[0]
            if atom.op != "axis":
                return self.frame.arguments[which] if atom.op == "arg" else self.value(which)
            index = cast(int64(self.indices[which]), dtype)
            is_vector = lanes > 1 and which == self.vector_axis
            return tirx.Add(index, cast(self.builder.lane, dtype)) if is_vector else index

        return IndexLowering(variable, self.builder.sharing(lanes), dtype, self.frame.size)

    def index(self, x: Expr) -> PrimExpr:
        """`x` in the first lane, as an int64."""
        return self._lowering(x, first_lane=True).integer(x)

    def condition(self, x: Expr) -> PrimExpr:
        return self._lowering(x).condition(x)

    def _stride(self, x: Expr) -> int | None:
        if self.vector_axis is None or self.lanes == 1:
            return 0
        return self.kernel.stride(x, self.vector_axis)

    def _offset(self, x: Expr) -> PrimExpr:
        """`x` in every lane, in the form in which TVM sees a contiguous access."""
        stride = self._stride(x)
        if stride is None:
            return cast(self._lowering(x).integer(x), "int64")
        return self.index(x) + self.lane * self.frame.size(stride)

    def _load(self, access: Load) -> PrimExpr:
        buffer = self.frame.buffers[access.operand]
        if access.guard == TRUE:
            return load(buffer, self._offset(access.offset))
        zero = number(0, scalar.memory_type(access.dtype))
        guard = self.condition(access.guard)
        if self._lanes_of(self.kernel.axes_of(access.guard)) == 1:
            return tirx.if_then_else(guard, load(buffer, self._offset(access.offset)), zero)
        guard = self.builder.let(guard, self.lanes)
        if self._stride(access.offset) == 1:
            if self.frame.program.target.vector_bytes == _AVX_BYTES:
                bits = max(8 * ITEMSIZE[access.dtype], 32)
                guard = self.builder.let(_unforeseeable(guard, bits), self.lanes)
            return tirx.Select(guard, self._masked_load(access, guard), zero)
        harmless = tirx.Select(guard, self._offset(access.offset), int64(0))
        return tirx.Select(guard, load(buffer, harmless), zero)

    def _masked_load(self, access: Load, guard: PrimExpr) -> PrimExpr:
        builder, lanes, dtype = self.builder, self.lanes, scalar.memory_type(access.dtype)
        every_lane = tirx.Ramp(int64(0), int64(1), lanes)
        flags, loaded = builder.local("int8", lanes), builder.local(dtype, lanes)
        builder.store(flags, builder.lane, cast(guard, "int8"), lanes)
        mask = tirx.NE(load(flags, every_lane), tirx.Broadcast(number(0, "int8"), lanes))
        where = tirx.Ramp(self.index(access.offset), int64(1), lanes)
        buffer = self.frame.buffers[access.operand]
        builder.store(
            loaded, every_lane, tirx.op.masked_load(f"{dtype}x{lanes}", buffer, where, mask)
        )
        return load(loaded, builder.lane)

    def write(self, stores: Iterable[Store]) -> None:
        """Compute all the values, then store them: an output may lie on top of an input."""
        loaded = {value.operand for value in self.kernel.values if isinstance(value, Load)}
        for store, value in [(store, self.value(store.value)) for store in stores]:
            dtype = self.kernel.operands[store.operand].dtype
            buffer, offset = self.frame.buffers[store.operand], self._offset(store.offset)
            with self.builder.when(store.guard == TRUE or self.condition(store.guard)):
                if store.combine not in (None, ASSIGN):
                    share = self.builder.sharing(self.lanes)
                    old = share(scalar.from_memory(load(buffer, offset), dtype))
                    value = scalar.apply(str(store.combine), [old, value], dtype, share)
                if store.combine in ("maximum", "minimum") or store.operand in loaded:
                    value = stored_whole(value)
                self.builder.store(buffer, offset, scalar.to_memory(value, dtype), self.lanes)

    def sweep(
        self,
        axis: int,
        lanes: int,
        body: Callable[[Point], None],
        span: Span | None = None,
    ) -> None:
        """Run `body` on vectors along `axis`, then on narrower ones for what is left over.

        A `span` must start at a multiple of `lanes`, and stop at one or at the end of the loop.
        """
        builder, extent = self.builder, self.kernel.extents[axis]
        start, stop = span or (0, self.extent(axis))
        for width in vector_widths(lanes, extent.const if extent.is_const else None):
            vectors = builder.let(quotient(stop - start, width))
            with builder.loop(0, vectors) as vector:
                body(self.along(axis, builder.let(start + vector * width), width))
            start = builder.let(start + vectors * width)

    def nest(
        self,
        axes: list[int],
        body: Callable[[Point], None],
        roots: Iterable[int] = (),
        spans: Mapping[int, Span] | None = None,
        vector: tuple[int, int] | None = None,
    ) -> None:
        """Run `body` in loops over `axes`, with what `roots` need hoisted as far as it goes.

        `vector` names the one of them to sweep, and its lanes.
        """
        if not axes:
            body(self)
            return
        roots = list(roots)
        self.hoist(roots)
        axis, span = axes[0], (spans or {}).get(axes[0])

        def inner(point: Point) -> None:
            point.nest(axes[1:], body, roots, spans, vector)

        if vector and vector[0] == axis:
            self.sweep(axis, vector[1], inner, span)
        else:
            with self.builder.loop(*(span or (0, self.extent(axis)))) as index:
                inner(self.at({axis: index}))

    def position(self, axes: list[int]) -> PrimExpr:
        """The row-major position among `axes`, whose extents are constant, in every lane."""
        extents = self.kernel.lengths
        return self._offset(expr.position_among(axes, extents))
