"""With this folder on Python's path, `import jittor` gives jtvm."""

from __future__ import annotations

import os
from pathlib import Path

ALIAS_FOLDER = str(Path(__file__).parent)


def environment_with_alias() -> dict[str, str]:
    """For a script's process, and so for every Python process that the script starts."""
    paths = [ALIAS_FOLDER, os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
