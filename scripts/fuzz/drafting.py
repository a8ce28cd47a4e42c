"""A program under construction. Each statement is tried on both sides before it is taken."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jtvm as jt
from jtvm.ir.dtypes import FLOATS, NUMPY
from scripts.fuzz import running
from scripts.fuzz.oracle import TORCH_REFUSALS, Oracle, Tensor, UnsuitableError
from scripts.fuzz.program import Result, Role, Rounds, Statement, input_statement, variables_in
from scripts.fuzz.values import Value, size_of

# Beyond these, what an operator computes on its way could overflow where its result does not.
_LARGEST = {"float16": 200, "bfloat16": 1e4, "float32": 1e4, "float64": 1e4}
_HIGHEST_RANK = 6


@dataclass(frozen=True)
class Call:
    """An expression for jtvm, and one for PyTorch unless that is the same text."""

    ours: str
    theirs: str = ""
    rounds: Rounds = "all"
    is_smooth: bool = True
    # With these, `ours` is a statement that changes them.
    changes: Sequence[Value] = ()
    setup: str = ""
    # The results' dtypes, for a call that cannot be tried by itself.
    dtypes: Sequence[str] = ()


class RefusalError(Exception):
    """jtvm raised at a call that PyTorch takes. The draft ends with that call."""


@contextlib.contextmanager
def _refusals_of_torch(answer: str) -> Iterator[None]:
    try:
        yield
    except TORCH_REFUSALS as error:
        raise UnsuitableError(f"{answer}: {error}") from None


class Draft:
    def __init__(self, sizes: Sequence[int], is_wild: bool, most_elements: int) -> None:
        self.sizes, self.is_wild, self.most_elements = tuple(sizes), is_wild, most_elements
        self.statements: list[Statement] = []
        self.live: dict[str, Value] = {}
        self.names = 0
        self._oracles = [Oracle() for _ in sizes]
        for k, (oracle, n) in enumerate(zip(self._oracles, sizes, strict=True)):
            oracle.variables |= {"k": k, "n": n}
        # Stored Vars with the first round's values, so that trying a call compiles next to nothing.
        self._stand_ins: dict[str, Any] = running.scope() | {"k": 0, "n": sizes[0]}
        self._has_promoted_a_scalar = False

    def new_name(self) -> str:
        self.names += 1
        return f"v{self.names}"

    def add_input(self, dtype: str, call: str, role: Role) -> Value:
        statement = input_statement(Result(self.new_name(), dtype, call), role)
        (value,) = self._take(statement, is_smooth=True)
        if role == "state":
            # Later rounds find other values in it.
            value.is_state, value.is_exact = True, False
            value.low, value.high, value.nearest_zero = -math.inf, math.inf, 0
        return value

    def add(self, op: str, call: Call) -> list[Value]:
        """Raises `UnsuitableError`, and changes nothing, if the oracle has no sound answer."""
        answer = call.theirs or call.ours
        tried = [] if call.dtypes else self._tried(op, call, answer)
        dtypes = call.dtypes or [str(var.dtype) for var in tried]
        # A call that is not tried gives gradients or stepped parameters, which are no scalars.
        are_scalars = [var._is_scalar for var in tried] or [False] * len(dtypes)
        for value, dtype, is_scalar in zip(call.changes, dtypes, are_scalars, strict=False):
            self._check_change(value, dtype, is_scalar)
        names = [value.name for value in call.changes] or [self.new_name() for _ in dtypes]
        read = {self.live[name].dtype for name in variables_in(answer)}
        is_converted = any(read - {dtype} for dtype in dtypes if dtype in FLOATS)
        rounds = "all" if is_converted and call.rounds == "nothing" else call.rounds
        line = call.ours if call.changes else f"{', '.join(names)} = {call.ours}"
        results = tuple(map(Result, names, dtypes))
        statement = Statement("op", line, answer, results, op, rounds, call.setup)
        operands = [(self._stand_ins[name], self.live[name]) for name in statement.reads]
        values = self._take(statement, call.is_smooth)
        if len(read.union(dtypes)) > 1 and any(stand_in._is_scalar for stand_in, _ in operands):
            self._has_promoted_a_scalar = True
        for value, is_scalar in zip(values, are_scalars, strict=True):
            self._stand_ins[value.name]._is_scalar = is_scalar
        for value, var in zip(values, tried, strict=False):
            value.is_aliased = bool(var._origins)
            for twin in (operand for stand_in, operand in operands if stand_in is var):
                value.is_aliased = twin.is_aliased = True
        return values

    def act(self, line: str, role: Role = "action") -> None:
        self.statements.append(Statement(role, line))

    def _check_change(self, value: Value, dtype: str, is_scalar: bool) -> None:
        """Each statement has the same dtypes in all rounds, so state must promote as it did."""
        promotes_otherwise = dtype != value.dtype or (
            self._has_promoted_a_scalar and is_scalar != self._stand_ins[value.name]._is_scalar
        )
        if value.is_state and promotes_otherwise and len(self.sizes) > 1:
            raise UnsuitableError("the next round would have other dtypes")

    def _tried(self, op: str, call: Call, answer: str) -> list[jt.Var]:
        """jtvm's results, which are not computed."""
        with _refusals_of_torch(answer):
            eval(answer, dict(self._oracles[0].variables))
        # A clone of a scalar would not be one.
        changed = {x.name: copy.deepcopy(self._stand_ins[x.name]) for x in call.changes}
        try:
            if changed:
                exec(call.ours, self._stand_ins | changed)
            given = list(changed.values()) or eval(call.ours, dict(self._stand_ins))
        except Exception:
            self.statements.append(Statement("action", call.ours, op=op))
            raise RefusalError from None
        if isinstance(given, Sequence) and len(given) < 2 and not changed:
            raise UnsuitableError("a sequence is too short to unpack")
        return list(given) if isinstance(given, Sequence) else [given]

    def _take(self, statement: Statement, is_smooth: bool) -> list[Value]:
        with _refusals_of_torch(statement.answer):
            answers = [oracle.answer(statement) for oracle in self._oracles]
        by_result = [[x.detach() for x in rounds] for rounds in zip(*answers, strict=True)]
        values = [
            self._value(result, rounds, statement, is_smooth)
            for result, rounds in zip(statement.results, by_result, strict=True)
        ]
        for oracle, results in zip(self._oracles, answers, strict=True):
            oracle.bind(statement, results)
        for value, rounds in zip(values, by_result, strict=True):
            self.live[value.name] = value
            first = rounds[0].numpy().astype(NUMPY[value.dtype])
            self._stand_ins[value.name] = jt.array(first, value.dtype)
        likenesses = [
            dataclasses.replace(result, likeness=result.likeness or value.likeness())
            for result, value in zip(statement.results, values, strict=True)
        ]
        self.statements.append(dataclasses.replace(statement, results=tuple(likenesses)))
        return values

    def _value(
        self, result: Result, rounds: Sequence[Tensor], statement: Statement, is_smooth: bool
    ) -> Value:
        for tensor in rounds:
            self._check(tensor, result.dtype)
        read = [self.live[name] for name in statement.reads]
        finite = [x[x.isfinite()].double() for x in rounds]
        is_finite = all(x.numel() == y.numel() for x, y in zip(rounds, finite, strict=True))
        finite = [x for x in finite if x.numel()]
        floats = [value for value in read if value.is_float]
        before = self.live.get(result.name)
        return Value(
            result.name,
            result.dtype,
            [size_of(axis, self.sizes) for axis in zip(*(x.shape for x in rounds), strict=True)],
            low=min((float(x.min()) for x in finite), default=1),
            high=max((float(x.max()) for x in finite), default=1),
            nearest_zero=min((float(x.abs().min()) for x in finite), default=1),
            least_nonzero=min((float(x.abs().where(x != 0, 1).min()) for x in finite), default=1),
            is_finite=is_finite,
            is_exact=all(value.is_exact for value in read)
            and (statement.rounds == "nothing" or not (floats or result.dtype in FLOATS)),
            is_smooth=is_smooth and is_finite and all(value.is_smooth for value in floats),
            ancestors=frozenset().union(*({value.name, *value.ancestors} for value in floats)),
            is_state=bool(before and before.is_state),
        )

    def _check(self, tensor: Tensor, dtype: str) -> None:
        elements = math.prod(max(size, 1) for size in tensor.shape)
        if elements > self.most_elements or tensor.ndim > _HIGHEST_RANK:
            raise UnsuitableError("a result is too large")
        if dtype in FLOATS and not (self.is_wild or tensor.isfinite().all()):
            raise UnsuitableError("a result is not finite")
        if dtype in FLOATS and (tensor.nan_to_num(0, 0, 0).abs() > _LARGEST[dtype]).any():
            raise UnsuitableError("a result is near to overflowing")
