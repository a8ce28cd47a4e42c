"""The named tuners. Each looks at a kernel, and proposes values for `splitN`, `orderN` or `relayN`.

A search tries the candidates of the most confident one, beside the knobs of the default's template.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from jtvm.backends import relay
from jtvm.ir.dtypes import ITEMSIZE
from jtvm.ir.integers import power_of_two_within
from jtvm.ir.kernel import Load
from jtvm.log import log
from jtvm.schedules.cpu.loop_nest_template import LOOP_NEST
from jtvm.schedules.patterns import convolution_of, matmul_of
from jtvm.schedules.patterns.calls import call_of
from jtvm.settings import flags
from jtvm.tuner.uses import Use

Candidates = dict[str, list[int]]

_SURE = 20
_DOUBTFUL = 9
_LAST_RESORT = 1
_NOTHING: tuple[int, Candidates] = (0, {})


class Proposal(NamedTuple):
    tuner: str
    confidence: int
    candidates: Candidates


def _can_nest(use: Use) -> bool:
    if use.gpu:
        return False
    return LOOP_NEST.takes(use.kernel) and (LOOP_NEST.can_overwrite or not use.may_read_its_result)


def _loops_after_splitting(use: Use, splits: Sequence[int] = ()) -> int:
    options, count = dict(use.options), len(use.kernel.extents)
    return count + sum(f"split{n}" in options or n in splits for n in range(count))


def _reorder(use: Use) -> tuple[int, Candidates]:
    """Every order of the loops, and of those that the user's splits add."""
    if not _can_nest(use):
        return _NOTHING
    count, loops = len(use.kernel.extents), range(_loops_after_splitting(use))
    return _LAST_RESORT, {f"order{n}": list(range(min(n + 1, count))) for n in loops}


def _blocks_of_columns(use: Use) -> Candidates:
    """Loop 1 is cut into blocks that fit the L1 cache, and loop 0 runs within each block."""
    kernel = use.kernel
    # A total that is not an output needs room as well.
    totals = [kernel.values[n] for n in set(kernel.folds) - {s.value for s in kernel.stores}]
    dtypes = [operand.dtype for operand in kernel.operands] + [total.dtype for total in totals]
    bytes_per_step = sum(ITEMSIZE[dtype] for dtype in dtypes)
    block = power_of_two_within(flags.l1_cache_size // bytes_per_step)
    orders = {f"order{n}": [int(n == 1)] for n in range(_loops_after_splitting(use, [1]))}
    return {**orders, "split1": [min(block, 1 << 30)]}


def _broadcast(use: Use) -> tuple[int, Candidates]:
    kernel = use.kernel
    count = len(kernel.extents)
    loads = (n for n, value in enumerate(kernel.values) if isinstance(value, Load))
    repeats = any(0 < len(kernel.value_axes[n]) < count for n in loads)
    if kernel.reduced or not repeats or not _can_nest(use):
        return _NOTHING
    return _SURE if count == 2 else _DOUBTFUL, _blocks_of_columns(use)


def _reduce(use: Use) -> tuple[int, Candidates]:
    kernel = use.kernel
    if not kernel.folds or len(kernel.extents) < 2 or not _can_nest(use):
        return _NOTHING
    is_over_rows = (kernel.reduced, kernel.kept) == ((0,), (1,))
    return _SURE if is_over_rows else _DOUBTFUL, _blocks_of_columns(use)


def _relays(use: Use) -> Candidates:
    if use.gpu:
        # A program with no GPU does not pay for the import.
        from jtvm.backends.cuda.relay import refusal

        return {"relay0": [0] if refusal(use.kernel, use.gpu) else [1, 0]}
    return {"relay0": [0] if relay.refusal(use.kernel) else [1, 0]}


def _matmul(use: Use) -> tuple[int, Candidates]:
    call = call_of(use.kernel) if use.gpu else None
    found = call.products if call else matmul_of(use.kernel)
    return (_SURE, _relays(use)) if found else _NOTHING


def _conv(use: Use) -> tuple[int, Candidates]:
    call = call_of(use.kernel) if use.gpu else None
    found = call.convolution if call else convolution_of(use.kernel)
    return (_SURE, _relays(use)) if found else _NOTHING


_TUNERS: dict[str, Callable[[Use], tuple[int, Candidates]]] = {
    "reorder": _reorder,
    "broadcast": _broadcast,
    "reduce": _reduce,
    "matmul": _matmul,
    "conv": _conv,
}


def proposals(use: Use) -> list[Proposal]:
    """What each tuner proposes. A knob that the user set has that value as its only candidate."""
    options, found = dict(use.options), []
    for name, tuner in _TUNERS.items():
        confidence, candidates = tuner(use)
        by_hand = {knob: [options[knob]] for knob in candidates if knob in options}
        found.append(Proposal(name, confidence, candidates | by_hand))
    return found


def most_confident(use: Use) -> Proposal:
    """Among equals the later tuner wins, since it knows more of the kernel."""
    return max(reversed(proposals(use)), key=lambda proposal: proposal.confidence)


def braces(knobs: Mapping[str, int] | Mapping[str, Sequence[int]]) -> str:
    """Jittor's form of a dict: `{order0:[0,1,], }` or `{split1:4, }`."""

    def text(value: int | Sequence[int]) -> str:
        return str(value) if isinstance(value, int) else f"[{''.join(f'{n},' for n in value)}]"

    return "{" + "".join(f"{knob}:{text(knobs[knob])}, " for knob in sorted(knobs)) + "}"


def log_proposals(use: Use) -> None:
    for name, confidence, candidates in proposals(use):
        message = f"Run tuner {name}: confidence({confidence}) candidates({braces(candidates)})"
        log("i", message, verbosity=100, channel="tuner_manager.cc")
