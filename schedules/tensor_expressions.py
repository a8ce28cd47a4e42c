"""A kernel's values as TVM tensor expressions, and scheduled ones as plain statements.

TVM expands a shared subexpression as a tree, and simplifies floats as if they were real numbers.
So a value that is shared, or that is not plain arithmetic, becomes a stage of its own, which the
schedule computes at its reader's loop. Numbers are variables, whose values TVM cannot see.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jtvm.ir.expr import TRUE, Atom, Expr
from jtvm.ir.kernel import Apply, Kernel, Load, Position, sources_of
from jtvm.schedules import scalar
from jtvm.schedules.indices import IndexLowering
from jtvm.schedules.numbers import is_nan, number
from jtvm.schedules.tir import PrimExpr, Stmt, TirBuffer, cast, dtype_of, s_tir, te, tirx, tvm_ffi

Tensor = Any

_USES_OPERANDS_ONCE = frozenset({"add", "subtract", "multiply", "divide", "negative", "select"})
_TRUE_OF_ITSELF = frozenset({"equal", "less_equal", "greater_equal"})


def substitute(node: Any, variables: Sequence[Any], values: Sequence[PrimExpr]) -> Any:
    table = dict(zip(variables, values, strict=True))
    return tvm_ffi.structural_map(node, (tirx.Var, lambda var: table.get(var, var)))


def with_lazy_selects(statement: Stmt) -> Stmt:
    """Inside a select, TVM drops the guards that its condition implies, yet computes both sides."""

    def lazy(select: Any) -> PrimExpr:
        return tirx.if_then_else(select.condition, select.true_value, select.false_value)

    return tvm_ffi.structural_map(statement, (tirx.Select, lazy))


class Function:
    """The inputs of a tensor-expression function for one kernel.

    `invariants` are the values that no loop changes, computed by the caller.
    """

    def __init__(
        self,
        kernel: Kernel,
        buffers: Mapping[int, TirBuffer],
        arguments: Sequence[PrimExpr],
        invariants: Mapping[int, PrimExpr],
    ) -> None:
        self.kernel = kernel
        self._buffers = buffers
        self._placeholders: dict[int, Tensor] = {}
        self._bound: list[tuple[Any, PrimExpr]] = []
        self.arguments = [self.variable(argument) for argument in arguments]
        self.invariants = {n: self.variable(value) for n, value in invariants.items()}
        self.readers = Counter(
            n for item in (*kernel.values, *kernel.stores) for n in sources_of(item)
        )
        self._names = 0

    def variable(self, value: PrimExpr) -> PrimExpr:
        variable = te.var(f"scalar{len(self._bound)}", dtype_of(value))
        self._bound.append((variable, value))
        return variable

    def operand(self, number: int) -> Tensor:
        if number not in self._placeholders:
            dtype = scalar.memory_type(self.kernel.operands[number].dtype)
            size = tirx.IntImm("int64", 1 << 60)
            self._placeholders[number] = te.placeholder((size,), dtype, f"operand{number}")
        return self._placeholders[number]

    def name(self, kind: str) -> str:
        self._names += 1
        return f"{kind}{self._names}"

    def schedule(self, results: Sequence[Tensor]) -> Any:
        parameters = [*self._placeholders.values(), *results, *(var for var, _ in self._bound)]
        return s_tir.Schedule(te.create_prim_func(parameters), enable_check=False)

    def statement(self, schedule: Any, results: Sequence[TirBuffer]) -> Stmt:
        """The scheduled function's body, on the caller's buffers and scalars."""
        module = schedule.mod
        for lowering in (
            s_tir.transform.LowerInitBlock(),
            s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
            s_tir.transform.ConvertBlocksToOpaque(),
            s_tir.transform.CompactBufferAllocation(),
            s_tir.transform.LowerOpaqueBlock(),
            tirx.transform.FlattenBuffer(),
        ):
            module = lowering(module)
        function = module["main"]
        inputs = [self._buffers[n] for n in self._placeholders]
        values = [*inputs, *results, *(value for _, value in self._bound)]
        return substitute(function.body, function.params, values)


class Stages:
    """The kernel's values over a domain, whose coordinates are `variables`.

    `axes` gives the kernel's loops from those, and `known` has the folds that were lowered before.
    """

    def __init__(
        self,
        function: Function,
        shape: Sequence[PrimExpr],
        axes: Callable[[Sequence[PrimExpr]], Mapping[int, PrimExpr]],
    ) -> None:
        self.function = function
        self.shape = list(shape)
        self.variables = [te.var(f"i{n}", "int64") for n in range(len(shape))]
        self.axes = axes(self.variables)
        self.known: dict[int, PrimExpr] = dict(function.invariants)
        # In the order in which they are computed.
        self._names: list[str] = []
        self._cheap: set[PrimExpr] = set(self.known.values())
        self._indices = IndexLowering(self._variable, self.share, "int64")

    def compute(self, kind: str, values: Sequence[PrimExpr]) -> list[Tensor]:
        """One loop nest over the domain, with a tensor for each value."""
        tensors = te.compute(
            self.shape,
            lambda *at: [substitute(value, self.variables, at) for value in values],
            self.function.name(kind),
        )
        return list(tensors) if len(values) > 1 else [tensors]

    def share(self, x: PrimExpr) -> PrimExpr:
        if x in self._cheap:
            return x
        is_bool = dtype_of(x) == "bool"
        (stage,) = self.compute("stage", [cast(x, "int8") if is_bool else x])
        self._names.append(stage.op.name)
        element = stage(*self.variables)
        shared = tirx.NE(element, number(0, "int8")) if is_bool else element
        self._cheap.add(shared)
        return shared

    def place(
        self, schedule: Any, blocks: Sequence[Any], loop: Any, vectorise: bool = False
    ) -> None:
        """Compute every stage inside `loop`."""
        by_name = {schedule.get(block).name_hint: block for block in blocks}
        for block in (by_name[name] for name in reversed(self._names) if name in by_name):
            if not schedule.get_consumers(block):
                # The simplifier found its readers not to depend on it. Inlining removes it.
                schedule.compute_inline(block)
                continue
            schedule.compute_at(block, loop)
            if vectorise:
                schedule.vectorize(schedule.get_loops(block)[-1])

    def index(self, x: Expr) -> PrimExpr:
        return self._indices.integer(x)

    def _variable(self, atom: Atom) -> PrimExpr:
        which = atom.data[0]
        if atom.op == "value":
            return self.share(self.value(which))
        return self.axes[which] if atom.op == "axis" else self.function.arguments[which]

    def value(self, n: int) -> PrimExpr:
        if n not in self.known:
            value = self._lower(n)
            self.known[n] = self.share(value) if self.function.readers[n] > 1 else value
        return self.known[n]

    def _lower(self, n: int) -> PrimExpr:
        match self.function.kernel.values[n]:
            case Load(dtype, operand, offset, guard):
                element = self.function.operand(operand)(self.index(offset))
                stored = self.function.kernel.operands[operand].dtype
                if guard != TRUE:
                    zero = number(0, scalar.memory_type(dtype))
                    element = tirx.if_then_else(self._indices.condition(guard), element, zero)
                element = scalar.from_memory(element, stored)
                return element if stored == dtype else scalar.convert(element, dtype, self.share)
            case Position("bool", index):
                return self._indices.condition(index)
            case Position(dtype, index):
                return scalar.convert(self.share(self.index(index)), dtype, self.share)
            case Apply() as applied:
                return self._apply(applied)
        raise AssertionError(f"value {n} should have been given")

    def _apply(self, applied: Apply) -> PrimExpr:
        op, operands = applied.op, [self.value(n) for n in applied.args]
        is_float = dtype_of(operands[-1]).startswith("float")
        if op not in _USES_OPERANDS_ONCE or not is_float:
            operands = [self.share(operand) for operand in operands]
        if is_float and applied.dtype == "bool" and applied.args == applied.args[:1] * 2:
            # TVM takes every value to be equal to itself.
            if op in _TRUE_OF_ITSELF:
                return tirx.BitwiseNot(is_nan(operands[0]))
            if op == "not_equal":
                return is_nan(operands[0])
        return scalar.apply(op, operands, applied.dtype, self.share)
