"""Runs an expression under some knobs, and tells which templates did."""

import re

import numpy as np

import jtvm as jt
from jtvm.ir.dtypes import NUMPY


def computed(template, expression, knobs=None, **flags):
    """The results as arrays, and the config of a kernel of the template, which must have run."""
    flags |= {"compile_options": knobs or {}, "log_silent": 1, "log_vprefix": "fused_op=100"}
    with jt.log_capture_scope(**flags) as logs:
        results = expression()
        results = results if isinstance(results, tuple) else (results,)
        jt.sync(list(results))
    pattern = re.compile(r"«template:(\w+)«config:\{(.*?)\}")
    ran = dict(found.groups() for line in logs if (found := pattern.search(line["msg"])))
    assert template in ran, ran
    config = {knob: int(value) for knob, value in re.findall(r"(\w+):(\d+)", ran[template])}
    assert (knobs or {}).items() <= config.items()
    return *(result.numpy() for result in results), config


def small_numbers(shape, dtype="float32", seed=0, most=4):
    """Whole numbers, whose sums are exact in any order."""
    low = 0 if dtype[0] == "u" else -most
    return np.random.default_rng(seed).integers(low, most + 1, shape).astype(NUMPY[dtype])
