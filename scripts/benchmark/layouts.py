"""Which of a peer's two layouts an earlier run found clearly slower, so that it can be left out."""

import hashlib
import json
from pathlib import Path
from typing import Any

from scripts.benchmark.contenders import Contender
from scripts.benchmark.machine import kept_caches
from scripts.benchmark.training import TrainingResult

CLEARLY_SLOWER = 1.2


def _mark(machine: dict[str, Any], workload_name: str, contender: Contender) -> Path:
    """A file that exists if the contender lost, on this machine and with these versions."""
    key = hashlib.sha256(json.dumps(machine, sort_keys=True).encode()).hexdigest()[:12]
    return kept_caches() / "slower-layouts" / f"{key} {workload_name} {contender}"


def was_slower(machine: dict[str, Any], workload_name: str, contender: Contender) -> bool:
    return _mark(machine, workload_name, contender).exists()


def note_slower(machine: dict[str, Any], workload_name: str, results: list[TrainingResult]) -> None:
    steps = {result.contender: result.step for result in results}
    for contender, step in steps.items():
        other = steps.get(Contender(contender.framework, not contender.channels_last))
        if other and step.lower_quartile > CLEARLY_SLOWER * other.median:
            mark = _mark(machine, workload_name, contender)
            mark.parent.mkdir(exist_ok=True)
            mark.touch()
