"""Figures and tables as text."""

from scripts.benchmark.timing import Timing


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def with_ratio(value: float, own: float | None) -> str:
    return number(value) if own is None else f"{number(value)} ({value / own:.2f}x)"


def quartiles(timing: Timing, per_second: float = 1e3) -> str:
    lower, upper = timing.lower_quartile * per_second, timing.upper_quartile * per_second
    return f"{number(lower)}-{number(upper)}"


def verdict(ratio: float, is_met: bool) -> str:
    return f"{ratio:.2f}x" + ("" if is_met else " MISSED")


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    ]
