import platform

import pytest

import jtvm as jt


@pytest.fixture(autouse=True)
def onednn(nothing_pending):
    """Where the `test` extra installs the library, a test fails without it."""
    has_wheel = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    if not has_wheel and jt.mkl_ops is None:
        pytest.skip("needs oneDNN")
