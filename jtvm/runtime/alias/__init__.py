"""With this folder on Python's path, `import jittor` gives jtvm."""

from __future__ import annotations

import os
from pathlib import Path


def environment_with_alias() -> dict[str, str]:
    """For a script's process, and so for every Python process that the script starts."""
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
