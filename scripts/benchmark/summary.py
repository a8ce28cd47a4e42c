"""The training results of all workloads, against the targets."""

import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from scripts.benchmark.contenders import COMPILED, EAGER, JIT, JTVM, OWN, PEERS
from scripts.benchmark.tables import table, verdict
from scripts.benchmark.training import TrainingResult

LEAST_MEAN_SPEEDUP = 1.5


@dataclass(frozen=True)
class Target:
    """The best figure of `peers`, over the worst of `own`, should be at least `least`."""

    heading: str
    own: Collection[str]
    peers: Collection[str]
    figure: Callable[[TrainingResult], float | None]
    least: float = 1.0
    exceptions: dict[str, float] = field(default_factory=dict)

    def ratio(self, results: list[TrainingResult]) -> float | None:
        def figures(frameworks: Collection[str]) -> list[float]:
            found = (self.figure(one) for one in results if one.contender.framework in frameworks)
            return [value for value in found if value is not None]

        own, peers = figures(self.own), figures(self.peers)
        return min(peers) / max(own) if own and peers else None

    def cell(self, workload_name: str, results: list[TrainingResult]) -> str:
        ratio, least = self.ratio(results), self.exceptions.get(workload_name, self.least)
        return "-" if ratio is None else verdict(ratio, ratio >= least)

    def __str__(self) -> str:
        exceptions = (f", {name} {least:g}x" for name, least in self.exceptions.items())
        return f"{self.least:g}x{''.join(exceptions)}"


SPEEDUP = Target("jit, fastest peer", [JIT], PEERS, lambda result: result.step.median, 1.15)
TARGETS = (
    SPEEDUP,
    Target("plain, eager", [JTVM], [EAGER], lambda result: result.step.median, 1, {"tiny": 0.6}),
    Target("memory, eager", OWN, [EAGER], lambda result: result.peak_bytes),
    Target(
        "first empty, compile",
        OWN,
        [COMPILED],
        lambda result: result.first_step.empty_cache if result.first_step else None,
    ),
    Target(
        "first full, eager",
        OWN,
        [EAGER],
        lambda result: result.first_step.full_cache if result.first_step else None,
    ),
)


def targets_table(
    wanted: Sequence[Target], by_workload: dict[str, list[TrainingResult]]
) -> list[str]:
    """Empty if nothing was measured that a target is about."""
    targets = [target for target in wanted if any(map(target.ratio, by_workload.values()))]
    if not targets:
        return []
    rows = [["against", *(target.heading for target in targets)], ["target", *map(str, targets)]]
    for name, results in by_workload.items():
        rows.append([name, *(target.cell(name, results) for target in targets)])
    return table(rows)


def summary(by_workload: dict[str, list[TrainingResult]]) -> str:
    lines, measured = targets_table(TARGETS, by_workload), by_workload.values()
    if speedups := [ratio for ratio in map(SPEEDUP.ratio, measured) if ratio]:
        mean = statistics.geometric_mean(speedups)
        ran = {result.contender.framework for results in measured for result in results}
        lines.append(
            f"geometric mean of jit against the fastest of {', '.join(sorted(ran - set(OWN)))}, "
            f"with a target of {LEAST_MEAN_SPEEDUP}x: {verdict(mean, mean >= LEAST_MEAN_SPEEDUP)}"
        )
    return "\n".join([*lines, ""])
