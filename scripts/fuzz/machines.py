"""Makes this process compile and run as a program's `Machine` says. It cannot be undone."""

import functools
import os
import random
from collections.abc import Sequence
from typing import Any

from jtvm.backends.cpu import codegen, host, kernel_cache, launch
from jtvm.compiler.sweeps import planning, recomputing, scores
from jtvm.runtime import executable, stopping
from jtvm.schedules.cpu import transpose_template
from jtvm.schedules.cpu.loop_nest_template import LOOP_NEST
from jtvm.schedules.cpu.winograd.template import Winograd
from jtvm.tuner import defaults
from jtvm.tuner.selection import choose_schedules
from jtvm.tuner.subject import Subject
from jtvm.tuner.uses import Choice, Use
from scripts.fuzz.program import Machine


def become(machine: Machine) -> None:
    """Its flags are set by the program's own text."""
    os.environ["JTVM_NUM_THREADS"] = str(machine.threads)
    if machine.hides_avx512:
        _hide_avx512()
    host.host_target.cache_clear()
    kernel_cache.host_compiler.cache_clear()
    if machine.thinks_large:
        _lower_thresholds()
    if machine.splits_everything:
        launch._SMALLEST_PARALLEL_WORK, launch._WORK_PER_CLAIM = 0, 1
    if (seed := machine.schedule_seed) is not None:

        def choose(uses: Sequence[Use], plain: bool) -> list[Choice]:
            return choose_schedules(uses, plain) if plain else [_drawn(use, seed) for use in uses]

        replace(executable, "choose_schedules", choose)


def _hide_avx512() -> None:
    others = frozenset(name for name in host.features() if not name.startswith("AVX512"))
    for module in (host, codegen):
        replace(module, "features", lambda: others)


def _lower_thresholds() -> None:
    replace(transpose_template, "_SMALLEST_MAP", 1)
    replace(Winograd, "wins", lambda self, kernel, target: self.takes(kernel))
    replace(stopping, "LONG_CYCLES", 20_000)
    replace(scores, "_SMALLEST_SCORE_BYTES", 1)
    replace(scores, "_FEWEST_SLICE_ELEMENTS", 64)
    replace(recomputing, "_SMALLEST_BYTES", 8 << 10)
    replace(planning, "_BLOCK_ELEMENTS", 256)
    replace(planning, "_FEWEST_BLOCK_ROWS", 3)
    replace(planning, "_LEAST_EFFICIENCY", 0)


def replace(owner: object, name: str, value: Any) -> None:
    """Fails if jtvm no longer has the name, where an assignment would quietly do nothing."""
    getattr(owner, name)
    setattr(owner, name, value)


@functools.cache
def _drawn(use: Use, seed: int) -> Choice:
    """The seed is the kernel's own, so that it keeps its config while its program shrinks."""
    subject = Subject(use)
    rng = random.Random(f"{seed} {subject.name}")
    selectors: list[dict[str, int]] = [{}, {defaults.RELAY_KNOB: 1}]
    selectors += [dict(subject.other_algorithm or {})] * 2
    if not use.gpu and LOOP_NEST.takes(use.kernel) and rng.random() < 0.1:
        loop = rng.randrange(max(len(use.kernel.extents), 1))
        selectors = [{f"split{loop}": rng.choice([2, 3, 8]), f"order{loop}": rng.randint(0, loop)}]
    knobs = rng.choice(selectors)
    if (base := subject.choice(knobs)) is None:
        knobs, base = {}, subject.generated
    template, kernel = base.schedule.template, base.schedule.kernel
    space = template.search_space(kernel, defaults.target_for(use)).candidates
    turned = {knob: rng.choice(values) for knob, values in space.items() if rng.random() < 0.7}
    return subject.choice({**turned, **knobs}) or base
