"""The process in which one library runs some of the operators."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmark.agreement import largest_error
from scripts.benchmark.operators.cases import CASES
from scripts.benchmark.process import serve
from scripts.benchmark.timing import time_round


class OperatorWorker:
    def prepare(self, library: str, names: list[str]) -> None:
        self.library = importlib.import_module(f"scripts.benchmark.operators.in_{library}")
        self.calls: dict[str, Callable[[], Any]] = {
            f"{name}, {direction}": call
            for name in names
            for direction, call in self.library.calls(CASES[name]).items()
        }

    def _results(self, label: str) -> list[Any]:
        return [np.atleast_1d(self.library.to_numpy(result)) for result in self.calls[label]()]

    def save_results(self, folder: str) -> None:
        for label in self.calls:
            np.savez(Path(folder) / f"{label}.npz", *self._results(label))

    def errors(self, folder: str) -> dict[str, float]:
        """Of each call's results, against the saved ones."""
        errors = {}
        for label in self.calls:
            with np.load(Path(folder) / f"{label}.npz") as saved:
                pairs = zip(self._results(label), saved.values(), strict=True)
                errors[label] = max(largest_error(*pair) for pair in pairs)
        return errors

    def time_each(self, seconds: float) -> dict[str, list[float]]:
        return {label: time_round(call, seconds) for label, call in self.calls.items()}


if __name__ == "__main__":
    serve(OperatorWorker())
