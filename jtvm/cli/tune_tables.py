"""What `jtvm tune` found, as a table and as JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from jtvm.cli.output import counted, gain_text, print_table, seconds_text, shortened
from jtvm.tuner.tuning import Outcome


def outcomes_json(outcomes: Sequence[Outcome]) -> dict[str, object]:
    default, tuned = _step_seconds(outcomes)
    return {
        "kernels": [
            dataclasses.asdict(each) | {"gain": _gain(each.default_seconds, each.tuned_seconds)}
            for each in outcomes
        ],
        "total": {
            "default_seconds": default,
            "tuned_seconds": tuned,
            "gain": _gain(default, tuned),
            "tried": sum(each.tried for each in outcomes),
            "failed": sum(each.failed for each in outcomes),
        },
    }


def print_outcomes(outcomes: Sequence[Outcome]) -> None:
    """A row's times are of all its calls in a step, so that the columns add up to the total."""
    rows = [
        [
            f"{each.calls:.4g}",
            *_times(*_step_seconds([each])),
            each.tried,
            each.failed,
            shortened(each.name),
        ]
        for each in outcomes
    ]
    total = [
        "",
        *_times(*_step_seconds(outcomes)),
        sum(each.tried for each in outcomes),
        sum(each.failed for each in outcomes),
        f"total of {counted(len(outcomes), 'kernel')}, per step",
    ]
    columns = [">calls", ">default", ">tuned", ">gain", ">tried", ">failed", "kernel"]
    print_table(columns, [*rows, total])


def _step_seconds(outcomes: Sequence[Outcome]) -> tuple[float, float]:
    return (
        sum(each.calls * each.default_seconds for each in outcomes),
        sum(each.calls * each.tuned_seconds for each in outcomes),
    )


def _gain(default: float, tuned: float) -> float:
    return default / tuned if tuned else 1.0


def _times(default: float, tuned: float) -> list[str]:
    return [seconds_text(default), seconds_text(tuned), gain_text(_gain(default, tuned))]
