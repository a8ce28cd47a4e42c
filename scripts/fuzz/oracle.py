"""Runs a program in PyTorch, in 64 bits, and rounds each result to the dtype that jtvm gave it.

A noisy run also perturbs what an operator reads and gives, by a few units of the last place. How
far its answers move is how far a right answer may be from the exact one.
"""

import contextlib
import functools
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

import einops
import numpy as np
import torch
from numpy.typing import NDArray

from jtvm.ir.dtypes import FLOATS
from scripts.fuzz import answers, inputs, noise
from scripts.fuzz.noise import EPSILON
from scripts.fuzz.program import VARIABLE, Program, Statement

Tensor = Any

TORCH_REFUSALS = (RuntimeError, IndexError, ValueError, ZeroDivisionError, AssertionError)


class UnsuitableError(Exception):
    """The program has no answer that both sides must agree on."""


class Seen(NamedTuple):
    """A value that the program checks."""

    label: str
    dtype: str
    values: NDArray[Any]


def _round_forward(context: Any, x: Tensor, dtype: str, is_noisy: bool) -> Tensor:
    context.settings = dtype, is_noisy
    return x.to(getattr(torch, dtype)).double().clone()


def _round_backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
    dtype, is_noisy = context.settings
    if is_noisy:
        gradient = gradient * (1 + noise.relative(gradient, dtype))
    return _Round.apply(gradient, dtype, is_noisy), None, None


_Round: Any = type(
    "Round",
    (torch.autograd.Function,),
    {"forward": staticmethod(_round_forward), "backward": staticmethod(_round_backward)},
)


def _as_integers(x: Tensor, dtype: str) -> Tensor:
    if x.is_floating_point():
        x, limits = x.detach().trunc(), np.iinfo(dtype)
        if not ((x >= limits.min) & (x <= min(limits.max, 2**53))).all():
            raise UnsuitableError(f"a float does not fit {dtype}")
    wrapped = answers.wrapped(x.long(), dtype)
    if dtype == "uint64" and (wrapped < 0).any():
        raise UnsuitableError("PyTorch cannot compute with so large a uint64")
    return wrapped


def _rounded(x: Tensor, dtype: str, is_noisy: bool) -> Tensor:
    if dtype == "bool":
        return x.detach() != 0
    if dtype not in FLOATS:
        return _as_integers(x, dtype)
    rounded = _Round.apply(x.double(), dtype, is_noisy)
    return rounded if rounded.requires_grad else rounded.requires_grad_()


def _data(dtype: str, *description: Any) -> Tensor:
    array = inputs.values(dtype, *description)
    return torch.from_numpy(array.astype("float64" if dtype in FLOATS else "int64"))


@functools.cache
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<answer>", "eval")


class Oracle:
    """The variables of one round."""

    def __init__(self, noise_seed: int | None = None) -> None:
        self.is_noisy = noise_seed is not None
        # Or a large tensor would have a NaN from a root or a logarithm in every noisy run.
        self.keeps_signs = noise_seed is not None and noise_seed % 4 == 3
        self.dtypes: dict[str, str] = {}
        self.computed_floats: set[str] = set()
        self.variables: dict[str, Any] = {
            "jt": torch,
            "nn": torch.nn.functional,
            "linalg": torch.linalg,
            "einops": einops,
            "torch": torch,
            "np": np,
            "ref": answers,
            "data": _data,
            "memory": {},
            # Marks a value inside an answer that jtvm rounds too.
            "shaken": lambda x: x,
            # Marks what a gradient divides by: the factors of a product, or a root.
            "divided_out": lambda x: x,
        }

    def answer(self, statement: Statement) -> list[Tensor]:
        """Its results, which are not yet given their names."""
        dtypes = [result.dtype for result in statement.results]
        floats = EPSILON.keys() & {*dtypes, *(self.dtypes.get(x, "") for x in statement.reads)}
        coarsest = max(floats, key=EPSILON.__getitem__, default="float32")
        scope, text = dict(self.variables), statement.answer
        manner: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if self.is_noisy and statement.rounds == "all":
            manner = noise.inside_operators(coarsest)
            scope |= {name: noise.shaken(scope[name], coarsest) for name in statement.reads}
            scope["shaken"] = functools.partial(noise.shaken, dtype=coarsest)
            scope["divided_out"] = functools.partial(noise.divided_out, dtype=coarsest)
            scope["mentioned"] = functools.partial(noise.mentioned, dtype=coarsest)
            text = VARIABLE.sub(r"mentioned(\g<0>)", text)
        if self.is_noisy and dtypes == ["bool"] and torch.rand(()) < 0.5:
            tested = self.computed_floats.intersection(statement.reads)
            scope |= {name: noise.flushed(scope[name], self.dtypes[name]) for name in tested}
        if self.is_noisy and dtypes == ["bool"] and torch.rand(()) < 0.25:
            scope |= self._with_scalars_rounded(statement.reads, coarsest)
        with manner:
            given = eval(_compiled(text), scope)
        results = [torch.atleast_1d(x) for x in (given if isinstance(given, Sequence) else [given])]
        if self.is_noisy and statement.rounds == "all":
            operands = [scope[name] for name in statement.reads]
            results = [noise.tilted(y, operands, coarsest) for y in results]
        if self.is_noisy and statement.rounds != "nothing":
            results = [noise.shaken_by_neighbours(x, coarsest, self.keeps_signs) for x in results]
        rounded = [_rounded(*pair, self.is_noisy) for pair in zip(results, dtypes, strict=True)]
        if statement.rounds == "results" and not all(x.isfinite().all() for x in rounded):
            raise UnsuitableError("a gradient is not finite")
        return rounded

    def _with_scalars_rounded(self, names: Sequence[str], dtype: str) -> dict[str, Tensor]:
        """As a comparison reads its operands. They get no noise, which would part equal ones."""
        floats = {name: self.variables[name] for name in names if self.dtypes.get(name) in FLOATS}
        scalars = {name: _rounded(x, dtype, False) for name, x in floats.items() if x.numel() == 1}
        return floats | scalars if scalars else {}

    def bind(self, statement: Statement, results: Sequence[Tensor]) -> None:
        for result, value in zip(statement.results, results, strict=True):
            self.variables[result.name], self.dtypes[result.name] = value, result.dtype
            if statement.op and result.dtype in FLOATS:
                self.computed_floats.add(result.name)

    def seen(self, names: Sequence[str], where: str) -> list[Seen]:
        return [
            Seen(f"{name} {where}", self.dtypes[name], self.variables[name].detach().numpy())
            for name in names
        ]


def expected(program: Program, noise_seed: int | None = None) -> list[Seen]:
    """In the order of the program's checks."""
    torch.manual_seed(noise_seed or 0)
    oracle = Oracle(noise_seed)
    seen: list[Seen] = []
    kept: list[Seen] = []
    for k, n in enumerate(program.sizes):
        oracle.variables |= {"k": k, "n": n}
        for statement in program.statements:
            if statement.role == "check":
                seen += oracle.seen(statement.reads, f"inside round {k}")
            elif statement.answer and (statement.role != "state" or k == 0):
                oracle.bind(statement, oracle.answer(statement))
        seen += oracle.seen(program.outputs, f"after round {k}")
        kept += oracle.seen(program.outputs, f"of round {k}, read again at the end")
    return [*seen, *kept, *oracle.seen(program.state, "at the end")]


def prepare() -> None:
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    torch.lgamma, torch.digamma = answers.lgamma, answers.digamma
    # Noise may move a count off the integers.
    torch.distributions.Distribution.set_default_validate_args(False)
    # The first optimizer imports for seconds.
    torch.optim.SGD([torch.zeros(1)]).step()
