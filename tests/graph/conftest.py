import gc

import pytest

import jtvm as jt


@pytest.fixture
def counts():
    """Held Vars, live Vars and live operators since the test began, with no cycle collector."""
    gc.collect()
    jt.sync_all()
    before = jt.liveness_info()

    def since():
        jt.graph_check()
        return tuple(count - before[name] for name, count in jt.liveness_info().items())

    gc.disable()
    yield since
    gc.enable()
