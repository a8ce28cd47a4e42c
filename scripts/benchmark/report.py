"""The results as text."""

from scripts.benchmark import matmul
from scripts.benchmark.agreement import CHECKED_STEPS, Tolerance
from scripts.benchmark.contenders import JTVM
from scripts.benchmark.matmul import MatmulResult
from scripts.benchmark.tables import number, quartiles, table, with_ratio
from scripts.benchmark.training import TrainingResult

LEGEND = f"""\
(2.00x) is a figure over plain jtvm's, so above 1 plain jtvm is faster or smaller.
A first step is counted from the start of the process, with empty and with full caches.
Errors are relative, over {CHECKED_STEPS} steps: the worst loss, and the worst tensor's change.
"""


def training_report(title: str, results: list[TrainingResult], tolerance: Tolerance) -> str:
    own = next((result for result in results if result.contender.framework == JTVM), None)
    own_figures = _figures(own) if own else {}
    errors = [f"loss error <= {tolerance.loss:.0e}", f"weight error <= {tolerance.weight:.0e}"]
    rows = [[title, "step quartiles ms", *_figures(results[0]), *errors]]
    for result in results:
        figures = [
            with_ratio(value, None if result is own else own_figures.get(heading))
            for heading, value in _figures(result).items()
        ]
        rows.append([str(result.contender), quartiles(result.step), *figures, *_errors(result)])

    notes = [
        f"{result.contender} DISAGREES; its worst weight is {result.agreement.worst_weight}"
        for result in results
        if result.agreement and not result.agreement.agrees
    ]
    peers = [result for result in results if result.contender.is_peer]
    if not peers or len(results) == 1:
        notes.append("not checked: there is no peer to compare with")
    else:
        notes += [_speed_summary(one, peers) for one in results if not one.contender.is_peer]
    return "\n".join([*table(rows), *notes, ""])


def matmul_report(results: list[MatmulResult]) -> str:
    own = next((result for result in results if result.library == JTVM), None)
    error_heading = f"error <= {matmul.TOLERANCE:.0e}"
    rows = [[f"matmul {matmul.SIZE}^3", "quartiles ms", "median ms", "GFLOP/s", error_heading]]
    for result in results:
        own_ms = own.step.median * 1e3 if own and result is not own else None
        median = with_ratio(result.step.median * 1e3, own_ms)
        error = f"{result.error:.1e}" + ("" if result.agrees else " DISAGREES")
        rows.append([result.library, quartiles(result.step), median, number(result.gflops), error])
    return "\n".join([*table(rows), ""])


def _figures(result: TrainingResult) -> dict[str, float]:
    figures = {"median ms": result.step.median * 1e3}
    if result.first_step:
        figures["first s, empty"] = result.first_step.empty_cache
        figures["first s, full"] = result.first_step.full_cache
    return figures | {"peak MiB": result.peak_bytes / 2**20}


def _errors(result: TrainingResult) -> list[str]:
    if result.agreement is None:
        return ["reference", "reference"]
    return [f"{result.agreement.loss_error:.1e}", f"{result.agreement.weight_error:.1e}"]


def _speed_summary(own: TrainingResult, peers: list[TrainingResult]) -> str:
    fastest: dict[str, float] = {}
    for result in peers:
        framework, seconds = result.contender.framework, result.step.median
        fastest[framework] = min(seconds, fastest.get(framework, seconds))
    ratios = (f"{seconds / own.step.median:.2f}x {name}" for name, seconds in fastest.items())
    return f"{own.contender}'s speed, against each peer's fastest: {', '.join(ratios)}"
