"""The connectionist temporal classification loss."""

from __future__ import annotations

import math
from typing import Any

from jtvm import ops
from jtvm.errors import ArgumentError, ShapeError
from jtvm.graph.indexing import check_range
from jtvm.ops.fused.losses import check_reduction
from jtvm.ops.fused.precision import float_operands
from jtvm.var import Var, as_var, node_of, wrap

# It stands for log(0), since the gradient of a sum of paths that all have -inf would be NaN.
_IMPOSSIBLE = -1e30


def ctc_loss(
    log_probs: Var,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Var:
    """Minus the log of the chance of each target, summed over its alignments to `[T, N, C]`.

    `targets` is `[N, S]`, padded with anything, or all the targets end to end. "mean" divides each
    loss by its target's length first. A target that cannot be aligned gives infinity, or zero
    under `zero_infinity`, and no gradient.
    """
    check_reduction("ctc_loss", reduction)
    (node,), dtype = float_operands(log_probs)
    scores = wrap(node)
    if scores.ndim == 2:
        scores, targets = scores.unsqueeze(1), as_var(targets, scores).reshape(1, -1)
    if scores.ndim != 3:
        raise ShapeError(f"ctc_loss: log_probs is [T, N, C], not {list(scores.shape)}")
    steps, batch, classes = scores.shape
    if blank not in range(classes):
        raise ArgumentError(f"ctc_loss: blank={blank!r} is not one of {classes} classes")
    rows = _padded(as_var(targets, scores), target_lengths, batch)
    frames = _lengths("input_lengths", as_var(input_lengths, scores), batch, steps)
    sizes = _lengths("target_lengths", as_var(target_lengths, scores), batch, rows.shape[1])

    labels = _with_blanks(rows, sizes, int(blank), classes)
    loss = -_log_likelihood(scores, labels, frames, sizes)
    loss = ops.ternary(loss > -_IMPOSSIBLE / 2, 0.0 if zero_infinity else math.inf, loss)
    if reduction == "mean":
        loss = (loss / sizes.maximum(1).cast(loss.dtype)).mean()
    return (loss.sum() if reduction == "sum" else loss).cast(dtype)


def _checked(values: Var, highest: int, what: str) -> Var:
    return wrap(check_range(node_of(values), 0, highest, what)).int32()


def _lengths(name: str, lengths: Var, batch: int, longest: int) -> Var:
    if lengths.shape != [batch]:
        raise ShapeError(f"ctc_loss: {name} needs shape [{batch}], not {list(lengths.shape)}")
    return _checked(lengths, longest, f"the {name} of ctc_loss, which go up to {longest}")


def _padded(targets: Var, lengths: Any, batch: int) -> Var:
    if targets.ndim == 2 and targets.shape[0] == batch:
        return targets
    if targets.ndim == 1:
        # The shape depends on the lengths, so they are read.
        known = lengths.tolist() if isinstance(lengths, Var) else list(lengths)
        if len(known) == batch and sum(known) == targets.shape[0]:
            sizes = as_var(lengths, targets)
            shape = [batch, int(max(known, default=0))]
            return targets.reindex(shape, ["@e0(i0) + i1"], extras=[sizes.cumsum(0) - sizes])
    raise ShapeError(
        f"ctc_loss: targets is [{batch}, S], or one axis as long as the sum of the {batch} "
        f"target_lengths, not {list(targets.shape)}"
    )


def _with_blanks(rows: Var, sizes: Var, blank: int, classes: int) -> Var:
    """`[N, 2S + 1]`: a blank around each label, and blanks after the target's end."""
    shape = [rows.shape[0], 2 * rows.shape[1] + 1]
    spread = rows.reindex(shape, ["i0", "i1 / 2"], blank, ["i1 % 2 == 0"])
    labels = ops.ternary(spread.index(1) < 2 * sizes.unsqueeze(1), spread, blank)
    return _checked(labels, classes - 1, f"the {classes} classes of ctc_loss")


def _log_sum(terms: Var) -> Var:
    """Over the last axis."""
    peak = terms.max(-1).detach()
    return (terms - peak.unsqueeze(-1)).exp().sum(-1).log() + peak


def _log_likelihood(scores: Var, labels: Var, frames: Var, sizes: Var) -> Var:
    """`paths[n, s]` is the log of the chance of all the alignments that are at state `s` now."""
    steps, (batch, states) = scores.shape[0], labels.shape
    emitted = scores.reindex([steps, batch, states], ["i0", "i1", "@e0(i1, i2)"], extras=[labels])
    is_running = frames.unsqueeze(1).broadcast(emitted.shape) > emitted.index(0)
    emitted = ops.ternary(is_running, emitted.clamp(_IMPOSSIBLE), 0.0)
    # A path stays, moves on by one state, or skips a blank between two labels that differ.
    moves = [batch, states, 3]
    may_skip = labels != labels.reindex(labels.shape, ["i0", "i1 - 2"])
    may_move = may_skip.reindex(moves, ["i0", "i1"], True, ["i2 < 2"])
    paths = ops.ternary(labels.index(1) == 0, 0.0, _IMPOSSIBLE).cast(scores.dtype)
    for step in range(steps):
        before = paths.reindex(moves, ["i0", "i1 - i2"], _IMPOSSIBLE)
        after = _log_sum(ops.ternary(may_move, before, _IMPOSSIBLE)) + emitted[step]
        paths = ops.ternary(is_running[step], after, paths)
    ends = paths.reindex([batch, 2], ["i0", "2 * @e0(i0) - i1"], _IMPOSSIBLE, extras=[sizes])
    return _log_sum(ends)
