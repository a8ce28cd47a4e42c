"""NCCL with one rank, which needs no MPI. `tests/distributed/test_on_gpus.py` has two."""

import re
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest

from jtvm.backends.buffer import Buffer
from jtvm.backends.cuda import libraries
from jtvm.backends.cuda.gpu import gpu_at
from jtvm.backends.ranks.nccl import NcclTransport
from jtvm.backends.ranks.transport import Collective
from jtvm.errors import CollectiveError
from jtvm.ir.dtypes import NUMPY


@pytest.fixture(autouse=True)
def _has_nccl(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    try:
        libraries.path_of("nccl")
    except libraries.MissingError as error:
        pytest.skip(str(error))


@pytest.fixture
def transport(guarded):
    world = SimpleNamespace(
        rank=0, size=1, gather=lambda value: [value], at_clean_end=[], abort=pytest.fail
    )
    yield NcclTransport(world, gpu_at(0))
    (close,) = world.at_clean_end
    close()


def stored(values, dtype):
    return Buffer.of(gpu_at(0).pool, np.array(values, NUMPY[dtype]), dtype)


def test_the_real_library_gives_its_version_and_ids(run_python):
    program = """
        import ctypes
        from jtvm.backends.cuda import nccl_api

        ids = nccl_api.UniqueId(), nccl_api.UniqueId()
        for each in ids:
            nccl_api.nccl().ncclGetUniqueId(ctypes.byref(each))
        print(nccl_api.version(), len({bytes(128), *map(bytes, ids)}))
        try:
            nccl_api.nccl().ncclGroupEnd()
        except Exception as error:
            print(error)
    """
    output = run_python(program).stdout
    assert f"{metadata.version('nvidia-nccl-cu13')} 3\n" in output
    assert re.search(r"ncclGroupEnd failed: invalid usage.*; .*not in a group", output)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float32", "float64"])
def test_each_collective_of_one_rank_is_a_copy(transport, dtype):
    for kind in ("all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"):
        target = stored([0, 0, 0], dtype)
        transport.run(Collective(kind, 0, (3,), (3,)), stored([1, 2, 3], dtype), target)
        assert target.to_numpy((3,)).tolist() == [1, 2, 3], kind


def test_sums_come_between_the_work_before_and_after_them(transport):
    buffers = [stored([1, 2], "float32"), stored([3], "float64"), stored([4], "float32")]
    transport.start_sum(buffers[:2])
    transport.start_sum(buffers[2:])
    transport.finish()
    transport.run(Collective("all_reduce"), buffers[0], total := stored([0, 0], "float32"))
    assert [x.to_numpy((x.size,)).tolist() for x in [total, *buffers[1:]]] == [[1, 2], [3], [4]]


def test_a_refused_call_is_named_and_ends_its_group(stand_in, transport):
    source, target = stored([1], "int32"), stored([0], "int32")
    with pytest.raises(
        CollectiveError, match=r"ncclBroadcast failed: invalid argument.*no such rank"
    ):
        transport.run(Collective("broadcast", root=1), source, target)
    transport.run(Collective("broadcast"), source, target)
    assert target.item() == 1
