"""Where a node is computed, as far as the graph has to know.

A node's `device` is None if it goes wherever its siblings do, as constants and host data do.
"""

from __future__ import annotations

from typing import Any

from jtvm.errors import DeviceError


class Placement:
    """A device, or a rule that picks one."""

    __slots__ = ()

    name: str
    context: object

    def resolved(self) -> Any:
        """The device that it means now. That of a device is itself."""
        raise NotImplementedError


def joined(first: Placement, second: Placement | None) -> Placement:
    """The placement of an operator with such inputs. A named device outweighs a rule."""
    if second is None:
        return first
    one: Placement = first.resolved()
    other: Placement = second.resolved()
    if one is other:
        return one
    names = [one.name, other.name]
    if one.context is not other.context:
        names = [f"{device.name} of {device.context}" for device in (one, other)]
    raise DeviceError(
        f"one operator cannot take Vars on {names[0]} and on {names[1]}; move one with "
        "a.to(b.device), or make it with device="
    )
