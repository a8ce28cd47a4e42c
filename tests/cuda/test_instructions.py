"""What NVRTC makes of kernels: the width and the order of their loads, and their conversions."""

import re

import numpy as np
import pytest

import jtvm as jt
from jtvm.backends.cuda import codegen, nvrtc
from jtvm.backends.cuda.libraries import MissingError
from jtvm.ir import expr
from jtvm.ir.dtypes import NUMPY
from jtvm.ir.kernel import Apply, Fold, Kernel, Load, Operand, Store
from jtvm.schedules.cuda.target import CudaTarget
from jtvm.schedules.cuda.templates import generating
from tests.kernels import stored, whole_numbers


def ptx_of(kernel, arch=90, **knobs):
    target = CudaTarget("any", arch, 132)
    schedule, _ = generating(kernel).schedule(kernel, target, knobs)
    try:
        return nvrtc.compiled(codegen.source_of(schedule.emit(target), arch), arch, "PTX").decode()
    except MissingError as error:
        pytest.skip(str(error))


def test_a_reduction_loads_all_its_steps_before_it_stores():
    i, j = expr.axes_of(extents := (64, 16 * 32))
    place, dtype = i * extents[1] + j, "float32"
    values = Load(dtype, 0, place), Apply(dtype, "multiply", (0, 0)), Fold(dtype, "add", 1)
    stores = Store(1, 1, place), Store(2, 2, i)
    kernel = Kernel(tuple(map(expr.const, extents)), (1,), (Operand(dtype),) * 3, values, stores)
    ptx = ptx_of(kernel, columns=0, row_threads=32, lanes=1, parts=1)
    assert re.findall(r"(ld|st)\.global\.[fb]32", ptx) == ["ld"] * 16 + ["st"] * 17


@pytest.mark.parametrize(("start", "width", "vectors"), [(8, 12, 1), (8, 10, 0), (6, 14, 0)])
def test_a_bound_between_two_vectors_keeps_them_whole(start, width, vectors):
    i, j = expr.axes_of(extents := (64, 32))
    part = Load("float32", 0, i * 16 + j, expr.inside([j - start], [width]))
    operands, stores = (Operand("float32"),) * 2, (Store(1, 0, i * 32 + j),)
    kernel = Kernel(tuple(map(expr.const, extents)), (), operands, (part,), stores)
    assert ptx_of(kernel, lanes=4).count("ld.global.v4") == vectors


@pytest.mark.parametrize("widths", [(8, 16, 8), (8, 6, 18)])
def test_parts_are_joined_in_vectors(on_gpu, widths):
    parts = [whole_numbers(5, width) + n for n, width in enumerate(widths)]
    with jt.flag_scope(compile_options={"lanes": 4}):
        joined = jt.concat(list(map(stored, parts)), 1) * 2
    np.testing.assert_array_equal(joined.numpy(), np.concatenate(parts, 1) * 2)


@pytest.mark.parametrize(("arch", "has_instruction"), [(75, False), (80, True)])
def test_the_hardware_rounds_to_bfloat16_where_it_can(arch, has_instruction):
    (i,) = expr.axes_of((64,))
    values = Load("float32", 0, i), Apply("bfloat16", "cast", (0,))
    operands = Operand("float32"), Operand("bfloat16")
    kernel = Kernel((expr.const(64),), (), operands, values, (Store(1, 1, i),))
    assert ("cvt.rn.bf16x2.f32" in ptx_of(kernel, arch)) == has_instruction


def test_every_bfloat16_and_what_lies_between_them_is_rounded(on_gpu):
    rests = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], "uint32")
    data = (np.arange(1 << 16, dtype="uint32")[:, None] << 16 | rests).view("float32")
    with np.errstate(invalid="ignore"):
        expected = data.astype(NUMPY["bfloat16"]).astype("float32")
    for index in range(jt.get_device_count()):
        rounded = jt.array(data, device=f"cuda:{index}").cast("bfloat16")
        np.testing.assert_array_equal(rounded.numpy().astype("float32"), expected)
