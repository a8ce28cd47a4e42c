"""How kernels, machines and schedules are named in the database."""

from __future__ import annotations

import functools
import hashlib
import json

from jtvm.backends.cpu.host import host_target, model_name
from jtvm.schedules.cpu.loop_nest_template import LOOP_NEST
from jtvm.schedules.cpu.relay_template import RELAY
from jtvm.schedules.cpu.templates import TEMPLATES
from jtvm.schedules.cpu.winograd.template import WINOGRAD
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.template import Schedule
from jtvm.tuner.records import Recipe


def digest(description: object) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:32]


def host_key() -> str:
    target = host_target()
    return digest([target.identity, target.vector_bytes, target.l2_bytes, target.threads])


def gpu_key(gpu: CudaTarget) -> str:
    return digest(gpu.model)


def host_name() -> str:
    threads = host_target().threads
    return f"{model_name()}, {threads} thread{'s' * (threads > 1)}"


def recipe_of(schedule: Schedule) -> Recipe:
    return Recipe(schedule.template.name, schedule.template.version, schedule.config)


@functools.cache
def _versions() -> dict[str, int]:
    # A program with no GPU does not pay for the import.
    from jtvm.tuner.cuda_defaults import CUDA_TEMPLATES

    templates = (*TEMPLATES, LOOP_NEST, RELAY, WINOGRAD, *CUDA_TEMPLATES)
    return {template.name: template.version for template in templates}


def is_current(recipe: Recipe) -> bool:
    """Whether this release has the recipe's template, in that version."""
    return _versions().get(recipe.template) == recipe.version
