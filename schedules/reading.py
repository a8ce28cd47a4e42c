"""Calls a user's function on placeholders, and reads the tensor expressions that it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from jtvm.errors import CustomOpError
from jtvm.ir.dtypes import DTYPES, Number, identity_of
from jtvm.ir.tensor_program import Reduction, Scalar, Stage, Tensor, TensorProgram
from jtvm.schedules.tir import PrimExpr, dtype_of, te, tirx

_COMBINERS = {
    "Add": "add",
    "Mul": "multiply",
    "Max": "maximum",
    "Min": "minimum",
    "And": "logical_and",
    "Or": "logical_or",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}
_BINARY = _COMBINERS | {
    "Sub": "subtract",
    "Div": "divide",
    "Mod": "fmod",
    "FloorDiv": "floor_divide",
    "FloorMod": "mod",
    "LShift": "left_shift",
    "RShift": "right_shift",
    "LT": "less",
    "LE": "less_equal",
    "GT": "greater",
    "GE": "greater_equal",
    "EQ": "equal",
    "NE": "not_equal",
}
_UNARY = {"Not": "logical_not", "BitwiseNot": "bitwise_not"}
_RENAMED = {"if_then_else": "select", "fabs": "abs", "nearbyint": "round"}
_INSTEAD = {
    "ExternOp": "te.extern, whose body is no expression; use jt.code or jt.numpy_code",
    "ScanOp": "te.scan; use jt.cumsum, or a Python loop around the operator",
    "PlaceholderOp": "a placeholder that is not an argument; pass a Var for it",
}


def read_program(
    name: str, function: Callable[[list[Any]], Any], inputs: Sequence[Tensor]
) -> TensorProgram:
    """`function` gets the list of placeholders."""
    placeholders = [te.placeholder(x.shape, x.dtype, x.name) for x in inputs]
    returned = function(placeholders)
    results = returned if isinstance(returned, list | tuple) else [returned]
    if not results or not all(isinstance(result, te.Tensor) for result in results):
        found = ", ".join(type(result).__name__ for result in results) or "nothing"
        raise CustomOpError(f"{name} must return te.compute's tensor, or several, not {found}")
    reader = _ProgramReader(name, placeholders)
    outputs = tuple(map(reader.number_of, results))
    return TensorProgram(tuple(inputs), tuple(reader.stages), outputs, results is not returned)


def _kind(node: Any) -> str:
    return type(node).__name__


def _identity(tensor: Any) -> tuple[int, int]:
    return tensor.op.id_, int(tensor.value_index)


class _ProgramReader:
    def __init__(self, name: str, placeholders: Sequence[Any]) -> None:
        self.name = name
        self.stages: list[Stage] = []
        self._numbers = {_identity(tensor): n for n, tensor in enumerate(placeholders)}

    def number_of(self, tensor: Any) -> int:
        if _identity(tensor) not in self._numbers:
            self.stages.append(_StageReader(self, tensor).read())
            self._numbers[_identity(tensor)] = len(self._numbers)
        return self._numbers[_identity(tensor)]


class _StageReader:
    def __init__(self, program: _ProgramReader, tensor: Any) -> None:
        self._program = program
        self._tensor = tensor
        self._sources: list[int] = []
        # By the address of TVM's node, so that what is shared is read once.
        self._known: dict[int, Scalar] = {}

    def _refuse(self, what: str) -> NoReturn:
        raise CustomOpError(f"{self._program.name}: {self._tensor.op.name!r} uses {what}")

    def read(self) -> Stage:
        op = self._tensor.op
        if _kind(op) != "ComputeOp":
            self._refuse(_INSTEAD.get(_kind(op), f"a {_kind(op)}, which is no te.compute"))
        # No Var is without an axis.
        shape = self._loops(op.axis, 0) or (1,)
        body, reduction = op.body[int(self._tensor.value_index)], None
        if _kind(body) == "Reduce":
            reduction = self._reduction(body, len(shape))
            (body,) = body.source
        scalar = self._scalar(body)
        result = Tensor(str(op.name), shape, scalar.dtype)
        return Stage(result, tuple(self._sources), scalar, reduction)

    def _loops(self, axes: Sequence[Any], first: int) -> tuple[int, ...]:
        for number, axis in enumerate(axes, first):
            if {_kind(axis.dom.min), _kind(axis.dom.extent)} != {"IntImm"}:
                self._refuse(
                    f"the axis {axis.var.name!r}, whose bounds are not numbers; give it fixed "
                    "bounds, and the reduction a `where`"
                )
            dtype = dtype_of(axis.var)
            start = Scalar("number", dtype, value=axis.dom.min.value)
            loop = Scalar("axis", dtype, value=number)
            self._known[axis.var.id_] = Scalar("add", dtype, (loop, start))
        return tuple(max(int(axis.dom.extent), 0) for axis in axes)

    def _reduction(self, node: PrimExpr, first: int) -> Reduction:
        combiner = node.combiner
        if len(combiner.result) != 1:
            self._refuse("a reducer of several values; reduce one at a time, or use jt.argmax")
        (step,), (identity,) = combiner.result, combiner.identity_element
        combine = _COMBINERS.get(_kind(step))
        if not combine or {step.a.id_, step.b.id_} != {combiner.lhs[0].id_, combiner.rhs[0].id_}:
            self._refuse("a reducer that is no sum, product, maximum, minimum, and, or, or xor")
        extents = self._loops(node.axis, first)
        start = self._scalar(node.init[0] if node.init else identity)
        is_neutral = start.op == "number" and start.value in _neutral(combine, start.dtype)
        where = self._scalar(node.condition)
        return Reduction(combine, extents, where, None if is_neutral else start)

    def _scalar(self, node: PrimExpr) -> Scalar:
        if _kind(node) == "IterVar":
            node = node.var
        if node.id_ not in self._known:
            op, args, value = self._parts(node)
            if dtype_of(node) not in DTYPES:
                self._refuse(f"the dtype {dtype_of(node)}, which no Var can have")
            scalars = tuple(map(self._scalar, args))
            self._known[node.id_] = Scalar(op, dtype_of(node), scalars, value)
        return self._known[node.id_]

    def _parts(self, node: PrimExpr) -> tuple[str, Sequence[PrimExpr], Number]:
        match kind := _kind(node):
            case "IntImm" | "FloatImm":
                return "number", (), node.value
            case "Cast":
                return "cast", [node.value], 0
            case "Select":
                return "select", [node.condition, node.true_value, node.false_value], 0
            case "Call":
                return self._call(str(node.op.name).partition(".")[2], list(node.args))
            case "Var":
                self._refuse(
                    f"the variable {node.name!r}, which is no axis of its own or of its "
                    "reduction; pass a number or a Var as an argument"
                )
        if kind in _UNARY:
            return _UNARY[kind], [node.a], 0
        if kind not in _BINARY:
            self._refuse(f"a {kind} node, which has no translation")
        return _BINARY[kind], [node.a, node.b], 0

    def _call(self, name: str, args: list[Any]) -> tuple[str, Sequence[PrimExpr], Number]:
        if name == "tensor_load":
            number = self._program.number_of(args[0])
            if number not in self._sources:
                self._sources.append(number)
            return "read", args[1:], self._sources.index(number)
        if name == "large_uint_imm":
            return "number", (), args[0].value | args[1].value << 32
        if name.startswith("call_"):
            self._refuse(f"{name}, which has no translation; use jt.code for C++")
        return _RENAMED.get(name, name), args, 0


def _neutral(combine: str, dtype: str) -> list[Number]:
    """TVM starts a maximum from the lowest finite number, where jtvm starts from -inf."""
    limit = {"maximum": tirx.min_value, "minimum": tirx.max_value}.get(combine)
    return [identity_of(combine, dtype), *([getattr(limit(dtype), "value", 0)] if limit else [])]
