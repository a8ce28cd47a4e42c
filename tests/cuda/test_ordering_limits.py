"""Sorts and scans compile within a GPU's limits, at sizes that no test could run."""

import pytest

import jtvm as jt
from jtvm.backends.cuda import codegen, nvrtc
from jtvm.backends.cuda.libraries import MissingError
from jtvm.compiler.pipeline import make_plan
from jtvm.runtime.executor import request_for
from jtvm.schedules.cuda.along import SCANNING, SORTING, Tiling, Turns
from jtvm.schedules.cuda.target import MOST_BLOCKS, SHARED_BYTES, CudaTarget
from jtvm.schedules.cuda.templates import generating
from jtvm.var import node_of
from tests.ordering import configs_of

H100 = CudaTarget("H100", 90, 132)


def kernel_of(result):
    (step,) = make_plan(request_for(node_of(result))).steps
    return step.kernel


def made_up(shape, dtype):
    return jt.index(shape, len(shape) - 1, "int64").cast(dtype)


@pytest.mark.parametrize(
    ("compute", "arch"),
    [
        (lambda: made_up((2**20, 4099), "float64").argsort()[0], 75),
        (lambda: made_up((2**31 + 5, 3), "float16").argsort(descending=True)[0], 80),
        (lambda: made_up((2**33 + 4,), "float32").cumsum(), 90),
        (lambda: made_up((70, 2**31 + 1), "uint64").cumsum(0), 75),
    ],
)
def test_more_than_two_billion_elements_compile(compute, arch):
    try:
        nvrtc.version()
    except MissingError as error:
        pytest.skip(str(error))
    kernel = kernel_of(compute())
    program = generating(kernel).schedule(kernel, H100, {})[0].emit(H100)
    assert all(0 < phase.blocks.const <= MOST_BLOCKS for phase in program.phases)
    assert codegen.build(program, arch).code.startswith(b"\x7fELF")


@pytest.mark.parametrize("shape", [(2,), (3, 4097), (2**31 + 1,), (2**33, 2)])
def test_every_config_covers_the_rows_within_the_limits(shape):
    sort = SORTING.shaped(kernel_of(made_up(shape, "int64").argsort()[0]))
    for config in configs_of(SORTING.search_space(sort, H100).candidates):
        tiling = Tiling.of(sort, config)
        assert tiling.shared_items * 12 < SHARED_BYTES
        assert tiling.run << tiling.levels >= shape[-1]
        assert 0 < tiling.blocks <= MOST_BLOCKS
    scan = SCANNING.shaped(kernel_of(made_up(shape, "int64").cumsum()))
    for config in configs_of(SCANNING.search_space(scan, H100).candidates):
        turns = Turns.of(scan, config)
        parts = turns.geometry.parts
        assert (parts - 1) * turns.part_length < shape[-1] <= parts * turns.part_length
        assert 0 < turns.geometry.kept_blocks * parts <= MOST_BLOCKS
