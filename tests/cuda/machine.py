"""A real GPU if there is one, and else the stand-in."""

import contextlib
import functools
from typing import NamedTuple

import pytest

from jtvm.backends.cuda.driver import driver
from jtvm.backends.cuda.libraries import MissingError
from tests.cuda.stand_in import building, control, seams


class Machine(NamedTuple):
    is_real: bool
    # What another process needs to have the same GPUs.
    environment: dict


@functools.cache
def has_real_gpu():
    try:
        driver()
    except MissingError:
        return False
    return True


@contextlib.contextmanager
def working_cuda():
    if has_real_gpu():
        yield Machine(True, {})
        return
    if missing := building.what_is_missing():
        pytest.skip(f"there is no GPU, and its stand-in needs {missing}")
    with seams.switch_on():
        control.stand_in.forget()
        yield Machine(False, seams.child_environment())
        faults = control.stand_in.finish()
    assert not faults, "work that the test did not wait for has failed"
