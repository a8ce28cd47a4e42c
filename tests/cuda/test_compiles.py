"""The real NVRTC compiles what a GPU would be given. These tests need no driver and no stand-in."""

import re
from dataclasses import replace

import pytest

import jtvm as jt
from jtvm import nn
from jtvm.backends.calls import _value
from jtvm.backends.cuda import codegen, nvrtc
from jtvm.backends.cuda.libraries import MissingError
from jtvm.ir.dtypes import DTYPES, FLOATS
from jtvm.schedules.cuda.target import MOST_BLOCKS, MOST_THREADS, SHARED_BYTES
from jtvm.tuner.cuda_defaults import CUDA_TEMPLATES
from scripts.benchmark.gpu import BATCH_SIZES, USUAL_WORKLOADS
from scripts.benchmark.in_jtvm import JtvmTrainer
from scripts.benchmark.workloads import WORKLOADS, Setup
from tests.cuda.planning import TARGETS, compile_for, resources_of, schedules_of, unfilled

pytestmark = pytest.mark.usefixtures("nothing_pending")

# NVRTC or a template may trade a few spilled words for one more block in a multiprocessor.
TRADED_BYTES = 64


@pytest.fixture(autouse=True)
def _has_nvrtc():
    try:
        nvrtc.version()
    except MissingError as error:
        pytest.skip(str(error))


def schedules_for(expression, arch, *operands):
    """An operand is a shape and a dtype."""

    def program():
        jt.sync([expression(*(unfilled(*operand) for operand in operands))], weak_sync=False)

    return schedules_of(program, TARGETS[arch])


def schedules_of_step(workload, arch):
    trainer = JtvmTrainer(workload)
    batch = trainer.upload(workload.batch(0))
    schedules = schedules_of(lambda: trainer.step(*batch), TARGETS[arch])
    # Its running statistics are still pending, on the whole forward pass.
    vars(trainer).clear()
    return schedules


@pytest.mark.parametrize(
    ("name", "dtype", "arch"),
    [(name, "float32", arch) for name in ("tiny", "mlp", *USUAL_WORKLOADS) for arch in TARGETS]
    + [(name, "bfloat16", 90) for name in USUAL_WORKLOADS],
)
def test_a_training_step_compiles_and_fits_in_registers(name, dtype, arch):
    workload = replace(WORKLOADS[name], batch_size=BATCH_SIZES[name], setup=Setup(dtype=dtype))
    schedules = schedules_of_step(workload, arch)
    is_relayed = any(schedule.template.name == "cuda_relay" for schedule in schedules)
    assert is_relayed or name in ("tiny", "norm")
    assert len(schedules) > 3
    for schedule in schedules:
        if spilled := compile_for(schedule, TARGETS[arch]).local_bytes:
            assert spilled <= TRADED_BYTES, str(schedule)
            roomy = compile_for(schedule, TARGETS[arch], with_all_registers=True)
            assert roomy.local_bytes == 0, str(schedule)


def _generated(product):
    product.compile_options = {"relay0": 0}
    return product


# For each template: what it takes, of a matrix `x` and a row's worth of indices.
EXPRESSIONS = {
    "cuda_map": lambda x, rows: jt.maximum(x[1:], x[0]),
    "cuda_transpose": lambda x, rows: jt.maximum(x, x.transpose()),
    "cuda_reduction": lambda x, rows: x.max(1),
    "cuda_scatter": lambda x, rows: x.reindex_reduce(
        "add", (9, 9), ["@e0(i0)", "i1"], extras=[rows]
    ),
    "cuda_scan": lambda x, rows: x.cumsum(1),
    "cuda_sort": lambda x, rows: x[:, :20].argsort(1)[0],
    "cuda_contraction": lambda x, rows: _generated(x @ x),
    "cuda_relay": lambda x, rows: jt.maximum(x.abs() @ x, x),
}


def test_every_template_has_an_expression():
    assert set(EXPRESSIONS) == {template.name for template in CUDA_TEMPLATES}


@pytest.mark.parametrize("template", EXPRESSIONS)
def test_a_template_compiles_with_every_dtype(template):
    """Floats have instructions of their own on each architecture. Integers take turns."""
    integers = sorted(DTYPES - FLOATS) if template != "cuda_relay" else []
    cases = [(dtype, arch) for dtype in sorted(FLOATS) for arch in TARGETS]
    cases += [(dtype, list(TARGETS)[n % len(TARGETS)]) for n, dtype in enumerate(integers)]
    for dtype, arch in cases:
        found = schedules_for(EXPRESSIONS[template], arch, ((132, 132), dtype), ((132,), "int32"))
        own = [one for one in found if one.template.name == template]
        assert own, dtype
        assert compile_for(own[0], TARGETS[arch]).shared_bytes <= SHARED_BYTES


def _loose_instructions(source, arch):
    """Those that flush, approximate, or may be fused since they name no rounding."""
    ptx = nvrtc.compiled(source, arch, "PTX").decode()
    on_floats = set(re.findall(r"\b[a-z0-9]+(?:\.\w+)*\.f(?:32|64)\b", ptx))
    assert any(name.startswith("div.") for name in on_floats)
    return {x for x in on_floats if re.search(r"\.(ftz|approx|full)\.|^(add|sub|mul)\.f|^fma", x)}


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_fast_math_is_in_effect(dtype, arch, monkeypatch):
    (schedule,) = schedules_for(lambda a, b: (a * b + a).sqrt() / b, arch, *[((100,), dtype)] * 2)
    source = codegen.source_of(schedule.emit(TARGETS[arch]), arch)
    assert _loose_instructions(source, arch) == set()
    monkeypatch.setattr(nvrtc, "OPTIONS", ("--std=c++17", "--no-cache", "--use_fast_math"))
    assert _loose_instructions(source, arch)


@pytest.mark.parametrize("arch", TARGETS)
def test_local_and_shared_memory_are_read_from_a_cubin(arch):
    source = """extern "C" __global__ void phase0(int* x) {
        __shared__ int common[5000];
        int own[300];
        for (int i = 0; i < x[300]; ++i) own[x[i]] = common[x[i]] = i;
        __syncthreads();
        *x = own[*x] + common[*x];
    }"""
    local_bytes, shared_bytes = resources_of(source, arch)
    assert 1200 <= local_bytes < 1300
    assert 20_000 <= shared_bytes < 22_000


BIG = 2**31 + 11
HUGE = {
    "map": lambda: unfilled((BIG,), "int8").abs(),
    "many rows": lambda: unfilled((BIG, 2), "float16").sum(1),
    "two rows": lambda: unfilled((2, BIG), "float16").max(1),
    "two columns": lambda: unfilled((BIG, 2), "float16").sum(0),
    "many columns": lambda: unfilled((2, BIG), "float16").sum(0),
    "full sum": lambda: unfilled((2**17, 2**16 + 1), "float32").sum(),
    "softmax": lambda: nn.softmax(unfilled((2**16 + 1, 2**16), "bfloat16"), 1),
    "transpose": lambda: unfilled((2**16 + 1, 2**16), "int8").transpose(),
    "batched transpose": lambda: unfilled((2**22 + 1, 33, 32), "int8").transpose(1, 2),
    "gather": lambda: unfilled((9, 3), "float32")[unfilled((BIG,), "int32")],
    "scatter": lambda: unfilled((BIG,), "float32").reindex_reduce(
        "add", (9,), ["@e0(i0)"], extras=[unfilled((BIG,), "int32")]
    ),
    "tall product": lambda: unfilled((2**28, 16), "int8") @ unfilled((16, 16), "int8"),
    "deep product": lambda: unfilled((4, BIG), "int8") @ unfilled((BIG, 4), "int8"),
    "many products": lambda: unfilled((2**25, 9, 8), "int8") @ unfilled((2**25, 8, 9), "int8"),
    "convolution": lambda: nn.conv2d(
        unfilled((2**17, 3, 65, 65), "float16"), unfilled((8, 3, 3, 3), "float16"), padding=1
    ),
    "pooling": lambda: nn.max_pool2d(unfilled((2**17, 8, 65, 65), "float16"), 3, 2, 1),
    "many axes": lambda: unfilled((3,) * 20, "int8").sum(list(range(0, 20, 2))),
    "one element": lambda: unfilled((1, 1, 1), "float32").sum(1),
}


@pytest.mark.parametrize("case", HUGE)
def test_extreme_shapes_stay_within_the_launch_limits(case):
    target = TARGETS[90]
    for schedule, arguments in schedules_for(HUGE[case], target.arch).items():
        for phase in schedule.emit(target).phases:
            assert 0 < _value(phase.blocks, arguments) <= MOST_BLOCKS or not phase.threads
            assert phase.threads <= MOST_THREADS
        assert compile_for(schedule, target).shared_bytes <= SHARED_BYTES
