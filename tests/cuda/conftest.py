import functools

import pytest

import jtvm as jt
from jtvm.backends.cuda.gpu import opened_gpus
from jtvm.backends.cuda.pool import GPU_ALIGNMENT, GpuPool
from jtvm.runtime import executor
from tests.cuda.machine import working_cuda
from tests.cuda.stand_in import control
from tests.cuda.stand_in.raw import RawGpu


@pytest.fixture
def gpu():
    """CUDA works: on a real GPU if there is one, and else on the stand-in, which has two."""
    with working_cuda() as machine:
        yield machine


@pytest.fixture
def stand_in(gpu, nothing_pending, monkeypatch):
    """Watches the stand-in, and makes it fail. What earlier tests left adds no call and no wait."""
    if gpu.is_real:
        pytest.skip("only the stand-in can be watched")
    monkeypatch.setattr(executor, "_by_request", {})
    monkeypatch.setattr(executor, "_by_references", {})
    for opened in opened_gpus():
        opened.synchronize()
        opened.memory.release_idle()
    control.stand_in.forget()
    return control.stand_in


@pytest.fixture
def guarded(gpu, monkeypatch):
    """`gpu`, where each buffer is a new allocation, which the stand-in poisons and guards.

    A pool's slabs would hide a kernel's overrun, and a reused block may hold the right answer.
    """
    own, give_back = set(), GpuPool.give_back

    def take(pool, capacity):
        block = pool._grow(-(-capacity // GPU_ALIGNMENT) * GPU_ALIGNMENT)
        own.add(block.address)
        return block

    def drop(pool, block):
        if block.address in own:
            pool._reserved -= block.capacity
        else:
            give_back(pool, block)

    monkeypatch.setattr(GpuPool, "take", take)
    monkeypatch.setattr(GpuPool, "give_back", drop)
    return gpu


@pytest.fixture
def on_gpu(guarded):
    """`guarded`, under `use_cuda=1`."""
    with jt.flag_scope(use_cuda=1):
        yield guarded


@pytest.fixture
def run_with_gpu(gpu, run_python):
    """`run_python`, where CUDA works."""
    return functools.partial(run_python, **gpu.environment)


@pytest.fixture
def raw(stand_in):
    """The stand-in's first device, current, with none of the back end in between."""
    with RawGpu().current() as device:
        yield device
