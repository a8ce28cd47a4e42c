from unittest import mock

import pytest

import jtvm as jt
from jtvm.backends.cpu import kernel_cache
from jtvm.runtime import executor, families, relatives


@pytest.fixture(autouse=True)
def _changing_shapes_from_scratch(nothing_pending):
    """A kernel that an earlier test has loaded would be preferred to a general one."""
    with (
        mock.patch.object(kernel_cache, "_loaded", {}),
        jt.flag_scope(symbolic_shapes=1),
        mock.patch.object(families, "_families", {}),
        mock.patch.object(relatives, "_memory", relatives._Memory()),
        mock.patch.multiple(executor, _by_request={}, _by_references={}),
    ):
        yield
