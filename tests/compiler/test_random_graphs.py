"""Random programs, with their gradients, give what the NumPy reference gives."""

import pytest

import jtvm as jt
from tests.compiler.random_graphs import check_program


@pytest.mark.parametrize("seed", range(40))
def test_scheduled_kernels_match_the_reference(seed):
    check_program(seed)


@pytest.mark.parametrize("seed", range(40, 50))
def test_plain_loop_nests_match_the_reference(seed):
    with jt.flag_scope(enable_tuner=0):
        check_program(seed)
