"""Whether only this user can have written a file. Windows has other rules, and is not checked."""

from __future__ import annotations

import os
import stat
import sys


def is_own(status: os.stat_result) -> bool:
    return sys.platform == "win32" or status.st_uid == os.geteuid()


def exposure(status: os.stat_result) -> str | None:
    """Why someone else could have written it, or None."""
    if not is_own(status):
        return "another user owns it"
    # An access list that lets anyone write shows as the group's bit.
    if sys.platform != "win32" and status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "other users can write to it (chmod 700 stops that)"
    return None
