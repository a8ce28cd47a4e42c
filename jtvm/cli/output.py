"""Tables, JSON and quantities, as the commands print them."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence

from jtvm.tuner.records import Recipe

_LONGEST_NAME = 64


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A column whose title starts with `>` is aligned to the right."""
    lines = [[title.removeprefix(">") for title in columns]]
    lines += [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.rjust(width) if title.startswith(">") else cell.ljust(width)
            for title, width, cell in zip(columns, widths, line, strict=True)
        )
        print("  ".join(cells).rstrip())


def print_facts(facts: dict[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:{width}}  {one_line(value)}")


def note(message: str) -> None:
    print(one_line(message), file=sys.stderr)


def one_line(value: object) -> str:
    """Names come from other people's files, so no control character reaches the terminal."""
    return "".join(char if char.isprintable() else " " for char in str(value))


def shortened(kernel_name: str) -> str:
    """For a table. The name of a kernel that holds an optimizer's update would fill two lines."""
    if len(kernel_name) <= _LONGEST_NAME:
        return kernel_name
    return kernel_name[: _LONGEST_NAME - 4].rsplit(" ", 1)[0] + " ..."


def seconds_text(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.2f} ms"
    return f"{seconds * 1e6:.1f} us" if seconds >= 1e-6 else f"{seconds * 1e9:.0f} ns"


def bytes_text(size: int) -> str:
    return f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"


def gain_text(gain: float) -> str:
    return f"{gain:.2f}x"


def recipe_text(recipe: Recipe) -> str:
    return " ".join([recipe.template, *(f"{knob}={value}" for knob, value in recipe.config)])


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
