"""The values of a kernel at one point of its loops, and at the few that are a thread's lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from jtvm.ir.dtypes import INTEGERS
from jtvm.ir.expr import TRUE, Atom, Expr
from jtvm.ir.kernel import (
    ASSIGN,
    Apply,
    Fold,
    Literal,
    Load,
    Position,
    Scalar,
    Store,
    sources_of_all,
)
from jtvm.schedules import scalar
from jtvm.schedules.cuda.atomics import combine_atomically
from jtvm.schedules.cuda.builder import Array, Condition, address_of, all_hold
from jtvm.schedules.cuda.collisions import ATOMIC
from jtvm.schedules.cuda.program import Frame
from jtvm.schedules.cuda.spreading import LANE, is_vector, needed_until
from jtvm.schedules.indices import IndexLowering, narrowest_type
from jtvm.schedules.numbers import number
from jtvm.schedules.tir import Integer, PrimExpr, TirBuffer, cast, int64, load, tirx

Known = Mapping[int, PrimExpr]


class Point:
    """Emits each value once, when it is first asked for, in the block that is open then."""

    def __init__(self, frame: Frame, indices: Mapping[int, Integer], known: Known) -> None:
        self._frame, self._kernel, self._builder = frame, frame.kernel, frame.builder
        self._indices = indices
        self.known = dict(known)

    def value(self, n: int) -> PrimExpr:
        if n not in self.known:
            self.known[n] = self._builder.let(self._compute(n))
        return self.known[n]

    def _compute(self, n: int) -> PrimExpr:
        share = self._builder.let
        match self._kernel.values[n]:
            case Apply(dtype, "pow", args) if dtype in INTEGERS:
                return tirx.call_pure_extern(dtype, f"jt_power<{dtype}_t>", *map(self.value, args))
            case Apply(dtype, op, args):
                return scalar.apply(op, [self.value(arg) for arg in args], dtype, share)
            case Load() as access:
                return self.converted(access, load(self.read(access), 0))
            case Literal(dtype, value):
                return scalar.literal(value, dtype)
            case Scalar(dtype, slot):
                return scalar.from_argument(self._frame.arguments[slot], dtype, share)
            case Position("bool", index):
                return self._lowering(index).condition(index)
            case Position(dtype, index):
                return scalar.convert(self.index(index), dtype, share)
            case _:
                raise AssertionError(f"value {n} is read before its loops have run")

    def _lowering(self, x: Expr) -> IndexLowering:
        dtype = narrowest_type(x)

        def variable(atom: Atom) -> PrimExpr:
            which = atom.data[0]
            if atom.op == "axis":
                return cast(int64(self._indices[which]), dtype)
            return self._frame.arguments[which] if atom.op == "arg" else self.value(which)

        return IndexLowering(variable, self._builder.let, dtype)

    def index(self, x: Expr) -> PrimExpr:
        return self._builder.let(self._lowering(x).integer(x))

    def condition(self, x: Expr) -> Condition:
        return x == TRUE or self._builder.let(self._lowering(x).condition(x))

    def read(self, access: Load, lanes: int = 1) -> TirBuffer:
        """The element, or the vector that starts at it, as it is in memory."""
        builder, memory = self._builder, self._frame.buffers[access.operand]
        dtype = scalar.memory_type(self._kernel.operands[access.operand].dtype)
        offset, guard = self.index(access.offset), self.condition(access.guard)
        registers = builder.local(dtype, lanes)
        if guard is not True:
            with builder.each(lanes) as lane:
                builder.store(registers, lane, number(0, dtype))
        with builder.when(guard):
            if lanes == 1:
                builder.store(registers, 0, load(memory, offset))
            else:
                ends = address_of(registers, 0), address_of(memory, offset)
                builder.call(f"jt_load<{lanes}>", *ends)
        return registers

    def converted(self, access: Load, stored: PrimExpr) -> PrimExpr:
        dtype, share = self._kernel.operands[access.operand].dtype, self._builder.let
        element = share(scalar.from_memory(stored, dtype))
        return element if dtype == access.dtype else scalar.convert(element, access.dtype, share)


def write(frame: Frame, store: Store, offset: PrimExpr, value: PrimExpr) -> None:
    """Unless the store is atomic, no other thread may touch the element."""
    if store.combine and store.combine.startswith(ATOMIC):
        combine_atomically(frame, store.operand, offset, store.combine.removeprefix(ATOMIC), value)
        return
    memory, share = frame.buffers[store.operand], frame.builder.let
    dtype = frame.kernel.operands[store.operand].dtype
    if store.combine not in (None, ASSIGN):
        old = share(scalar.from_memory(load(memory, offset), dtype))
        value = share(scalar.apply(str(store.combine), [old, share(value)], dtype, share))
    frame.builder.store(memory, offset, scalar.to_memory(value, dtype))


class Lanes(NamedTuple):
    """`width` points that differ only in the loop `LANE`. `known` gives a lane's known values.

    Threads that are not `is_real` compute as the others do, and store nothing.
    """

    frame: Frame
    indices: Mapping[int, Integer]
    width: int
    known: Callable[[Integer], Known] = lambda _: {}
    is_real: Condition = True

    def point(self, lane: Integer) -> Point:
        return Point(self.frame, {**self.indices, LANE: lane}, self.known(lane))

    def run(
        self,
        stores: Sequence[Store] = (),
        roots: Iterable[int] = (),
        use: Callable[[Point, Integer], None] = lambda *_: None,
    ) -> None:
        """`use` is given each lane's point, of which it may ask the `roots`.

        All loads come before all stores, since a result may lie on top of an operand.
        """
        kernel, builder, first = self.frame.kernel, self.frame.builder, self.point(0)
        wanted = [*roots, *sources_of_all(stores)]
        needed, _ = needed_until(kernel.values, wanted, set(first.known).__contains__)
        assert not any(isinstance(kernel.values[n], Fold) for n in needed)
        vectors = {
            n: (access, first.read(access, self.width))
            for n in sorted(needed)
            if isinstance(access := kernel.values[n], Load)
            and is_vector(kernel, access, self.width)
        }
        results = [_Result(self, store, first) for store in stores]
        with builder.each(self.width) as lane:
            point = self.point(lane)
            for n, (access, registers) in vectors.items():
                point.known[n] = builder.let(point.converted(access, load(registers, lane)))
            use(point, lane)
            for result in results:
                result.note(point, lane)
        for result in results:
            result.store()


class _Result:
    """What the lanes will store, and where."""

    def __init__(self, lanes: Lanes, store: Store, first: Point) -> None:
        self._lanes, self._store = lanes, store
        kernel, builder, count = lanes.frame.kernel, lanes.frame.builder, lanes.width
        self._dtype = kernel.operands[store.operand].dtype
        self._values = Array(builder, self._dtype, count)
        self._vector: tuple[PrimExpr, Condition] | None = None
        if store.combine in (None, ASSIGN) and is_vector(kernel, store, count):
            self._vector = first.index(store.offset), first.condition(store.guard)
        else:
            self._offsets = Array(builder, narrowest_type(store.offset), count)
            self._guards = None if store.guard == TRUE else Array(builder, "bool", count)

    def note(self, point: Point, lane: Integer) -> None:
        self._values[lane] = point.value(self._store.value)
        if self._vector is None:
            self._offsets[lane] = point.index(self._store.offset)
            if self._guards:
                self._guards[lane] = point.condition(self._store.guard)

    def store(self) -> None:
        frame, _, count, _, is_real = self._lanes
        builder = frame.builder
        if self._vector is None:
            with builder.each(count) as lane:
                guard = self._guards[lane] if self._guards else True
                with builder.when(all_hold([is_real, guard])):
                    write(frame, self._store, self._offsets[lane], self._values[lane])
            return
        offset, guard = self._vector
        registers = builder.local(scalar.memory_type(self._dtype), count)
        with builder.each(count) as lane:
            builder.store(registers, lane, scalar.to_memory(self._values[lane], self._dtype))
        with builder.when(all_hold([is_real, guard])):
            memory = address_of(frame.buffers[self._store.operand], offset)
            builder.call(f"jt_store<{count}>", address_of(registers, 0), memory)
