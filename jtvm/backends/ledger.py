"""How much memory jtvm has taken from the system, and the flag that limits it."""

from __future__ import annotations

import weakref

from jtvm.settings import flags


class Ledger:
    """The allocations of the host, or of one GPU."""

    def __init__(self, flag: str) -> None:
        self._flag = flag
        self._sizes: dict[weakref.ref[object], int] = {}

    def note(self, owner: object, nbytes: int) -> None:
        """The bytes count for as long as `owner` lives."""
        self._sizes[weakref.ref(owner, self._sizes.pop)] = nbytes

    @property
    def taken(self) -> int:
        return sum(self._sizes.copy().values())

    def objection(self, nbytes: int) -> str | None:
        """Why that many more bytes may not be taken."""
        limit = getattr(flags, self._flag)
        if limit < 0 or self.taken + nbytes <= limit:
            return None
        return f"{nbytes:,} bytes are needed, {self.taken:,} are taken, and {self._flag}={limit}"
