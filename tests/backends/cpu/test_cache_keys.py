"""Machines that share a kernel cache share an entry only if they would compile the same code."""

from dataclasses import replace
from unittest import mock

import pytest

import jtvm as jt
from jtvm import nn
from jtvm.backends import cache_files
from jtvm.backends.cpu.host import host_target
from tests.kernels import watch, whole_numbers


def tensor(*shape):
    return jt.array(whole_numbers(*shape))


def changing_rows():
    with jt.flag_scope(symbolic_shapes=1):
        return [(tensor(rows, 23) @ tensor(23, 37)).sync() for rows in (9, 21, 12, 30)]


PROGRAMS = {
    "matmul": lambda: tensor(20, 20) @ tensor(20, 20),
    "sum": lambda: jt.sum(tensor(300, 300)),
    "depthwise": lambda: nn.conv2d(tensor(1, 8, 9, 9), tensor(8, 1, 3, 3), groups=8),
    "scan": lambda: tensor(3, 50).cumsum(1),
    "scatter": lambda: tensor(9, 40).reindex_reduce("add", [3, 40], ["i0 * i0 % 3", "i1"]),
    "changing rows": lambda: changing_rows()[-1],
}


def needs_more_than_the_model(schedule):
    try:
        schedule.emit(replace(host_target(), threads=None, l2_bytes=None))
    except TypeError:
        return True
    return False


def path_with(threads, schedule):
    target = replace(host_target(), threads=threads)
    with mock.patch.object(cache_files, "host_target", return_value=target):
        return cache_files.path_for(b"compiler", schedule)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_threads_are_in_the_key_where_they_shape_the_code(name, nothing_pending):
    with watch() as activity:
        PROGRAMS[name]().sync()
    keyed = {x for x in activity.schedules if path_with(1, x) != path_with(8, x)}
    assert activity.schedules
    assert bool(keyed) == (name in ("scatter", "changing rows"))
    assert set(filter(needs_more_than_the_model, activity.schedules)) == keyed
