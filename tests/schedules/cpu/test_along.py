"""Each value of each knob of the sort and the scan gives the same answer."""

import pytest

from jtvm.backends.cpu.host import host_target
from jtvm.ir.kernel import Kernel
from tests.ordering import check_argsort, check_cumsum, configs_of


def test_every_config_of_a_sort():
    schedule = check_argsort((2, 261), descending=True)
    assert Kernel.from_json(schedule.kernel.to_json()) == schedule.kernel
    search = schedule.template.search_space(schedule.kernel, host_target())
    space = schedule.template.space(schedule.kernel, host_target())
    distinct = {str(search.effective(config)): config for config in configs_of(space)}
    for config in distinct.values():
        check_argsort((2, 261), descending=True, **config)


@pytest.mark.parametrize(
    ("shape", "dtype", "dim", "parts"),
    [((3, 2, 5), "int8", 0, 8), ((100_003,), "float64", 0, 4), ((70_001, 2), "int64", 0, 2)],
)
def test_sorts_in_parts(shape, dtype, dim, parts):
    check_argsort(shape, dtype, dim, parts=parts)


def test_every_config_of_a_scan():
    schedule = check_cumsum((2, 67, 263), dim=1)
    assert Kernel.from_json(schedule.kernel.to_json()) == schedule.kernel
    space = schedule.template.space(schedule.kernel, host_target())
    # 3, 7 and 7 values, so that each value comes up, and each vector loop with and without parts.
    for turn in range(9):
        config = {
            "vector_axis": space["vector_axis"][turn % 3],
            "lanes": space["lanes"][turn % 7],
            "parts": space["parts"][turn if turn < 7 else 0],
        }
        check_cumsum((2, 67, 263), dim=1, **config)


def test_a_scan_has_no_more_parts_than_elements():
    check_cumsum((3, 5), "int32", parts=64)
