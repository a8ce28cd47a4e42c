"""The default schedules for machines that cannot run here: AArch64, and 64 cores."""

import functools
from unittest import mock

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.backends.cpu import codegen, driver, sweep_loop
from jtvm.ir.evaluate import evaluate
from jtvm.runtime import executable
from jtvm.schedules.cpu.target import CpuTarget
from tests.kernels import compiling_for

pytestmark = pytest.mark.usefixtures("nothing_pending")

NEON = CpuTarget("NEON", 16, 32, 1 << 20, 8)
AARCH64 = {"mtriple": "aarch64-linux-gnu", "mcpu": "neoverse-n1", "mattr": ["+neon"]}
ELF_MACHINE_AARCH64 = 183
MANY_CORES = CpuTarget("AVX-512, many cores", 64, 32, 2 << 20, 64)
# In cycles. Shared among 64 threads, a smaller phase gives each only a few microseconds.
LEAST_WORK_TO_SHARE = 500_000


class Chosen(BaseException):
    """Ends a sync once its schedules are known, so that nothing is compiled or run."""


def chosen_for(target, compute, *shapes):
    """Each kernel's schedule, and the values of its arguments."""
    choose, found = executable.choose_schedules, []

    def stop(uses, *others):
        pairs = zip(uses, choose(uses, *others), strict=True)
        found.extend((choice.schedule, use.arguments + choice.sizes) for use, choice in pairs)
        raise Chosen

    results = compute(*(jt.array(np.zeros(shape, "float32")) for shape in shapes))
    with (
        compiling_for(target),
        mock.patch.object(executable, "choose_schedules", stop),
        pytest.raises(Chosen),
    ):
        jt.sync(results, weak_sync=False)
    return found


def with_gradients(function):
    def compute(*inputs):
        y = function(*inputs)
        dy = jt.array(np.zeros(y.shape, "float32"))
        return [y, *jt.grad((y * dy).sum(), inputs)]

    return compute


def padded_conv(x, w, stride=1):
    return nn.conv2d(x, w, None, stride, w.shape[2] // 2, groups=x.shape[1] // w.shape[1])


def has_vector_multiply_add(code):
    """FMLA on four floats, with a vector or with one of its elements as the factor."""
    words = np.frombuffer(code, "<u4", len(code) // 4)
    return np.any((words & 0xFFE0FC00 == 0x4E20CC00) | (words & 0xFFC0F400 == 0x4F801000))


@pytest.mark.parametrize(
    ("template", "compute", "shapes"),
    [
        ("elementwise", lambda a, b: a.exp() * b.sin(), [(1003,), (1003,)]),
        ("rows", lambda x: x.softmax(1), [(37, 203)]),
        ("rows", lambda x: nn.max_pool2d(x, 3, 2, 1).exp(), [(2, 5, 19, 21)]),
        ("contraction", lambda a, b, c: nn.relu(a @ b.t() + c), [(67, 45), (35, 45), (35,)]),
        ("contraction", lambda x, w: padded_conv(x, w, 2), [(2, 19, 13, 15), (21, 19, 3, 3)]),
        ("contraction", jt.matmul, [(19, 211), (211, 83)]),
        ("contraction", lambda q, k: (q @ k).softmax(-1) @ q, [(8, 96, 16), (8, 16, 96)]),
        ("windows", with_gradients(padded_conv), [(2, 24, 13, 15), (24, 1, 3, 3)]),
        ("transpose", lambda a, b: a.t() * b.exp(), [(203, 301), (301, 203)]),
        ("winograd", with_gradients(padded_conv), [(4, 64, 16, 16), (64, 64, 3, 3)]),
    ],
)
def test_templates_cross_compile_for_aarch64(template, compute, shapes):
    schedules = [schedule for schedule, _ in chosen_for(NEON, compute, *shapes)]
    of_template = [schedule for schedule in schedules if schedule.template.name == template]
    assert of_template
    for schedule in schedules:
        code = codegen.build(schedule.emit(NEON), AARCH64).code
        assert code.startswith(b"\x7fELF")
        assert int.from_bytes(code[18:20], "little") == ELF_MACHINE_AARCH64
        if schedule is of_template[-1]:
            assert has_vector_multiply_add(code)


@pytest.mark.parametrize("loop", [driver, sweep_loop])
def test_the_native_loops_cross_compile_for_aarch64(loop):
    for_aarch64 = functools.partial(codegen.object_code, machine=AARCH64)
    with mock.patch.object(driver, "object_code", for_aarch64):
        assert int.from_bytes(loop.build().code[18:20], "little") == ELF_MACHINE_AARCH64


def batch_norm(x, scale, shift):
    running = (jt.array(np.ones(scale.shape, "float32")).stop_grad() for _ in range(2))
    return nn.batch_norm(x, *running, scale, shift, True)


IMAGES = (16, 64, 56, 56)
TYPICAL = {
    "elementwise": (lambda a, b: nn.gelu(a) * b, (1024, 1024), (1024, 1024)),
    "bias": (lambda x, b: (x + b).tanh(), (4096, 1024), (1024,)),
    "sum of all": (lambda x: x.sqr().sum(), (2048, 2048)),
    "softmax": (lambda x: x.softmax(-1), (32, 128, 512)),
    "layer norm": (lambda x, w, b: nn.layer_norm(x, [768], w, b), (4096, 768), (768,), (768,)),
    "batch norm": (batch_norm, IMAGES, (64,), (64,)),
    "max pool": (lambda x: nn.max_pool2d(x, 3, 2, 1), IMAGES),
    "embedding": (lambda w: w[jt.array(np.zeros(8192, "int32"))], (5000, 768)),
    "square matmul": (jt.matmul, (1024, 1024), (1024, 1024)),
    "linear": (nn.linear, (128, 784), (512, 784)),
    "batched matmul": (jt.matmul, (32, 128, 64), (32, 64, 128)),
    "first convolution": (lambda x, w: padded_conv(x, w, 2), (16, 3, 224, 224), (64, 3, 7, 7)),
    "3x3 convolution": (padded_conv, IMAGES, (64, 64, 3, 3)),
    "late convolution": (padded_conv, (16, 512, 7, 7), (512, 512, 3, 3)),
    "1x1 convolution": (padded_conv, IMAGES, (256, 64, 1, 1)),
    "depthwise convolution": (padded_conv, IMAGES, (64, 1, 3, 3)),
}


@pytest.mark.parametrize("name", TYPICAL)
def test_64_threads_have_tasks_for_most_of_the_time(name):
    function, *shapes = TYPICAL[name]
    large = []
    for schedule, arguments in chosen_for(MANY_CORES, with_gradients(function), *shapes):
        for phase in schedule.emit(MANY_CORES).phases:
            tasks, work = (
                int(evaluate(x, lambda atom, _, values=arguments: values[atom.data[0]]))
                for x in (phase.count, phase.work)
            )
            if work >= LEAST_WORK_TO_SHARE:
                large.append((tasks, work, str(schedule)))
    assert large
    busy = sum(work for _, work, _ in large) / MANY_CORES.threads
    waited = sum(work / min(tasks, MANY_CORES.threads) for tasks, work, _ in large)
    assert busy >= 0.8 * waited, large
