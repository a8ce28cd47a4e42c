"""The register of the operators that programs are drawn from."""

from collections.abc import Callable
from typing import NamedTuple

from scripts.fuzz.drafting import Call
from scripts.fuzz.drawing import Draw

Drawer = Callable[[Draw, str], Call]


class Entry(NamedTuple):
    """`drawer` is called with `name`."""

    name: str
    drawer: Drawer
    weight: float


ENTRIES: list[Entry] = []


def draws(module: str, names: str, weight: float = 1) -> Callable[[Drawer], Drawer]:
    """The function draws a call of each of these names of the module."""

    def register(drawer: Drawer) -> Drawer:
        ENTRIES.extend(Entry(f"{module}.{name}", drawer, weight) for name in names.split())
        return drawer

    return register


def short(name: str) -> str:
    return name.rpartition(".")[2]


def exact(ours: str, theirs: str = "") -> Call:
    """A call that rounds nothing."""
    return Call(ours, theirs, "nothing")
