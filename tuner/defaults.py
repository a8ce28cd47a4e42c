"""The schedule that a kernel has under the flags and some knobs, with nothing measured."""

from __future__ import annotations

import dataclasses

from jtvm.backends import relay
from jtvm.backends.cpu.host import host_target
from jtvm.errors import ArgumentError
from jtvm.log import log
from jtvm.schedules.cpu.loop_nest_template import wants_loop_nest
from jtvm.schedules.cpu.relay_template import RELAY
from jtvm.schedules.cpu.target import CpuTarget
from jtvm.schedules.cpu.templates import templates_for
from jtvm.schedules.cpu.winograd.template import WINOGRAD, WINOGRAD_KNOB
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.patterns.calls import call_of
from jtvm.schedules.template import Config, Template
from jtvm.settings import flags
from jtvm.tuner.uses import Choice, Use

DEFAULT_ORIGIN = "the template's default"
# Options that are no template's knobs: relay, and insist on it under `enable_tuner=0`.
RELAY_KNOB = "relay0"
DIRECT_CALL = "mkl_ops"
# Knobs that choose a template. The others' configs leave them out, which means 0.
_SELECTORS = {RELAY_KNOB: RELAY, WINOGRAD_KNOB: WINOGRAD}
_TILE_KNOBS = frozenset(
    {"tile_rows", "tile_vectors", "block_rows", "block_columns", "block_depth", "parts"}
    | {"pack_rows", "unroll", "parallel_axis"}
)

_warned: set[str] = set()


def target_for(use: Use) -> CpuTarget | CudaTarget:
    return use.gpu or cpu_target_for(use)


def cpu_target_for(use: Use) -> CpuTarget:
    return dataclasses.replace(host_target(), threads=1) if use.turns else host_target()


def _is_relayed(use: Use, options: Config, plain: bool) -> bool:
    asked = options.get(RELAY_KNOB)
    # A library has threads of its own, which a sweep's threads would fight with.
    if asked == 0 or use.turns or (plain and not options.get(DIRECT_CALL)):
        return False
    if asked is None and (not flags.use_mkl or wants_loop_nest(options)):
        return False
    if not RELAY.takes(use.kernel):
        return False
    if asked not in (None, 1):
        raise ArgumentError(
            f"compile_options: {RELAY_KNOB}={asked} is impossible for this kernel, "
            "which takes [0, 1]"
        )
    refusal = relay.refusal(use.kernel)
    # A direct call checks its own arguments, and its options may have reached a later kernel.
    if refusal and asked and not options.get(DIRECT_CALL):
        raise ArgumentError(f"compile_options: {RELAY_KNOB}=1 is impossible here: {refusal}")
    if refusal and not relay.is_installed() and refusal not in _warned:
        _warned.add(refusal)
        log("w", f"use_mkl=1 has no effect: {refusal}")
    return refusal is None


def _is_winograd(use: Use, options: Config) -> bool:
    asked = options.get(WINOGRAD_KNOB)
    if asked == 0 or not flags.use_winograd or wants_loop_nest(options):
        return False
    if asked is not None:
        return WINOGRAD.takes(use.kernel)
    # Without its own knob, a tile's knobs are those of the direct sum.
    return _TILE_KNOBS.isdisjoint(options) and WINOGRAD.wins(use.kernel, cpu_target_for(use))


def template_for(use: Use, options: Config, plain: bool = False) -> Template:
    if use.gpu:
        # A program with no GPU does not pay for the import.
        from jtvm.tuner.cuda_defaults import cuda_template_for

        return cuda_template_for(use, use.gpu, options, plain)
    if _is_relayed(use, options, plain):
        return RELAY
    if not plain and _is_winograd(use, options):
        return WINOGRAD
    return next(t for t in templates_for(options, plain) if t.takes(use.kernel))


def choice_for(use: Use, knobs: Config, origin: str, plain: bool = False) -> Choice:
    """The schedule under the user's options and further `knobs`."""
    options = {**dict(use.options), **knobs}
    template = template_for(use, options, plain)
    return Choice(*template.schedule(use.kernel, target_for(use), options), origin)


def default_for(use: Use, plain: bool = False) -> Choice:
    choice = choice_for(use, {}, DEFAULT_ORIGIN, plain)
    if fixed_knobs(use, choice):
        origin = "compile_options"
    elif choice.schedule.template is RELAY:
        origin = "use_mkl=1"
    else:
        origin = "enable_tuner=0" if plain else choice.origin
    return Choice(choice.schedule, choice.sizes, origin)


def fixed_knobs(use: Use, default: Choice) -> dict[str, int]:
    """The user's options that bear on this kernel. No search or record may change them."""
    config = dict(default.schedule.config)
    return {knob: value for knob, value in use.options if knob in config or _selects_for(use, knob)}


def _selects_for(use: Use, knob: str) -> bool:
    if use.gpu:
        return knob == RELAY_KNOB and call_of(use.kernel) is not None
    return knob in _SELECTORS and _SELECTORS[knob].takes(use.kernel)


def alternative(use: Use, default: Choice, knobs: Config, origin: str) -> Choice | None:
    """The schedule with these knobs, or None if it could not stand in for the default here."""
    fixed = fixed_knobs(use, default)
    try:
        choice = choice_for(use, {RELAY_KNOB: 0, **knobs, **fixed}, origin)
    except ArgumentError:
        return None
    config = {**dict.fromkeys(_SELECTORS, 0), **dict(choice.schedule.config)}
    if not (knobs.items() <= config.items() and fixed.items() <= config.items()):
        return None
    return choice if choice.schedule.template.can_overwrite or not use.may_read_its_result else None
