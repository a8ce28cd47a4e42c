"""Runs a program in PyTorch, in 64 bits, and rounds each result to the dtype that jtvm gave it.

A noisy run also perturbs what an operator reads and gives, by a few units of the last place. How
far its answers move is how far a right answer may be from the exact one.
"""

import functools
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

import einops
import numpy as np
import torch
from numpy.typing import NDArray

from jtvm.ir.dtypes import FLOATS
from scripts.fuzz import answers, inputs
from scripts.fuzz.program import VARIABLE, Program, Statement

Tensor = Any

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# In units of the last place. Sums and polynomials lose more of them than a 16-bit result shows.
_NOISE = {"float64": 64.0, "float32": 8.0, "float16": 1.5, "bfloat16": 1.5}
TORCH_REFUSALS = (RuntimeError, IndexError, ValueError, ZeroDivisionError, AssertionError)


class UnsuitableError(Exception):
    """The program has no answer that both sides must agree on."""


class Seen(NamedTuple):
    """A value that the program checks."""

    label: str
    dtype: str
    values: NDArray[Any]


def _noise(like: Tensor, dtype: str) -> Tensor:
    return (2 * torch.rand_like(like) - 1) * (_NOISE[dtype] * EPSILON[dtype])


def _round_forward(context: Any, x: Tensor, dtype: str, is_noisy: bool) -> Tensor:
    context.settings = dtype, is_noisy
    return x.to(getattr(torch, dtype)).double().clone()


def _round_backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
    dtype, is_noisy = context.settings
    if is_noisy:
        gradient = gradient * (1 + _noise(gradient, dtype))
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


def _shaken(x: Tensor, dtype: str) -> Tensor:
    return x * (1 + _noise(x, dtype)) if x.is_floating_point() else x


def _shaken_by_neighbours(x: Tensor, dtype: str, keeps_signs: bool) -> Tensor:
    """A sum that cancels, or a polynomial near a zero, is as exact as the values around it."""
    shaken = _shaken(x, dtype)
    if not (x.is_floating_point() and x.numel()):
        return shaken
    typical = x.detach().nan_to_num(0, 0, 0).abs().mean()
    moved = shaken + typical * _noise(x, dtype) * (x != 0)
    return torch.where(moved * x > 0, moved, shaken) if keeps_signs else moved


def _tilted(y: Tensor, operands: Sequence[Tensor], dtype: str) -> Tensor:
    """The same values. A slope that is worked out from them, like tanh's, is only as exact."""
    for x in operands:
        if x.shape == y.shape and x.is_floating_point() and y.is_floating_point():
            size = y.detach().nan_to_num(0, 0, 0).clamp(-1, 1)
            # Zero, with 1 for each of its derivatives.
            tilt = (x - x.detach()).nan_to_num(0, 0, 0).expm1()
            y = y + tilt * size * _noise(y, dtype)
    return y


def _divided_out(x: Tensor, dtype: str) -> Tensor:
    """The same values. A slope that is a quotient by them has a slope of terms that cancel."""
    if not x.is_floating_point():
        return x
    divisor = torch.where((x != 0) & x.isfinite(), x, 1)
    return x * (divisor / divisor.detach()) ** _noise(x, dtype)


def _mentioned(x: Tensor, dtype: str) -> Tensor:
    """The same values. Each mention's gradient is rounded by itself, as `x / x` shows."""
    if not x.requires_grad:
        return x
    mention = x.clone()
    mention.register_hook(lambda g: None if g is None else g * (1 + _noise(g, dtype)))
    return mention


def _flushed(x: Tensor, dtype: str) -> Tensor:
    """A value that is as small as the error of 1 may come out as zero, which noise never hits."""
    return torch.where(x.abs() < _NOISE[dtype] * EPSILON[dtype], 0, x)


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
            # Marks each use of a value inside an answer, whose gradients are rounded one by one.
            "mentioned": lambda x: x,
            # Marks what a gradient divides by: the factors of a product, or a root.
            "divided_out": lambda x: x,
        }

    def answer(self, statement: Statement) -> list[Tensor]:
        """Its results, which are not yet given their names."""
        dtypes = [result.dtype for result in statement.results]
        floats = EPSILON.keys() & {*dtypes, *(self.dtypes.get(x, "") for x in statement.reads)}
        coarsest = max(floats, key=EPSILON.__getitem__, default="float32")
        scope, text = dict(self.variables), statement.answer
        if self.is_noisy and statement.rounds == "all":
            scope |= {name: _shaken(scope[name], coarsest) for name in statement.reads}
            scope["shaken"] = functools.partial(_shaken, dtype=coarsest)
            scope["divided_out"] = functools.partial(_divided_out, dtype=coarsest)
            scope["mentioned"] = functools.partial(_mentioned, dtype=coarsest)
            text = VARIABLE.sub(r"mentioned(\g<0>)", text)
        if self.is_noisy and dtypes == ["bool"] and torch.rand(()) < 0.5:
            tested = self.computed_floats.intersection(statement.reads)
            scope |= {name: _flushed(scope[name], self.dtypes[name]) for name in tested}
        given = eval(_compiled(text), scope)
        results = [torch.atleast_1d(x) for x in (given if isinstance(given, Sequence) else [given])]
        if self.is_noisy and statement.rounds == "all":
            operands = [scope[name] for name in statement.reads]
            results = [_tilted(y, operands, coarsest) for y in results]
        if self.is_noisy and statement.rounds != "nothing":
            results = [_shaken_by_neighbours(x, coarsest, self.keeps_signs) for x in results]
        rounded = [_rounded(*pair, self.is_noisy) for pair in zip(results, dtypes, strict=True)]
        if statement.rounds == "results" and not all(x.isfinite().all() for x in rounded):
            raise UnsuitableError("a gradient is not finite")
        return rounded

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
