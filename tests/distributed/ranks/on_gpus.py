"""For two ranks under `use_cuda=1`: a slice of the other files, and what only NCCL has."""

import ctypes
import itertools
import re

import numpy as np
import pytest

import jtvm as jt
from jtvm import nn
from jtvm.backends.cuda.gpu import opened_gpus
from jtvm.backends.cuda.nccl_api import nccl
from tests.cuda.stand_in.control import stand_in
from tests.distributed.ranks.check_collectives import (  # noqa: F401
    RANK,
    RANKS,
    SIZE,
    data,
    equal,
    test_it_does_not_matter_which_rank_reads_what,
    test_jit_replays_them,
    test_the_plain_gradients,
)
from tests.distributed.ranks.check_training import (  # noqa: F401
    test_a_parameter_that_some_ranks_or_none_reach,
    test_parameters_with_one_and_the_same_gradient,
)


@pytest.fixture
def watched():
    if isinstance(nccl()._handle, ctypes.CDLL):
        pytest.skip("only the stand-in can be watched")
    stand_in.forget()
    return stand_in


def test_a_rank_opens_only_its_own_gpu():
    assert jt.array([RANK]).mpi_all_gather().tolist() == list(RANKS)
    assert [gpu.index for gpu in opened_gpus()] == [RANK]


def test_sums_and_broadcasts():
    xs = [data(rank, (5, 3)) for rank in RANKS]
    x = jt.array(xs[RANK])
    equal(x.mpi_all_reduce(), sum(xs))
    equal(x.mpi_reduce(root=1), sum(xs) * (RANK == 1))
    equal(x.mpi_broadcast(1), xs[1])
    equal(x.mpi_reduce_scatter(), np.array_split(sum(xs), SIZE)[RANK])
    assert jt.zeros((0, 3)).mpi_all_reduce().numpy().shape == (0, 3)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float64"])
def test_sums_are_in_their_own_type(dtype):
    xs = [data(rank, 6).astype("int64").astype(dtype) for rank in RANKS]
    equal(jt.array(xs[RANK], dtype).mpi_all_reduce(), sum(xs))


@pytest.mark.parametrize(
    ("sizes", "gathering", "scattering"),
    [
        ([2, 2], ("AllGather",), ("ReduceScatter",)),
        ([1, 3], ("Broadcast",) * 2, ("Reduce",) * 2),
        ([0, 4], ("Broadcast",), ("Reduce",)),
    ],
)
def test_even_pieces_take_one_call_and_others_a_group(watched, sizes, gathering, scattering):
    xs = [data(rank, (4, 3)) for rank in RANKS]
    pieces = np.split(sum(xs), sizes[:1])
    equal(jt.array(pieces[RANK], "int16").mpi_all_gather(), sum(xs).astype("int16"))
    equal(jt.array(xs[RANK]).mpi_reduce_scatter(sizes=sizes), pieces[RANK])
    assert [operation.calls for operation in watched.collectives] == [gathering, scattering]


@pytest.mark.parametrize("cuts", [([2, 2], [2, 2]), ([1, 3], [0, 2]), ([0, 0], [0, 3])])
def test_all_to_all(cuts):
    xs = [data(rank, (sum(cuts[rank]), 3)) for rank in RANKS]
    arriving = [np.split(xs[rank], cuts[rank][:1])[RANK] for rank in RANKS]
    equal(jt.array(xs[RANK]).mpi_all_to_all(sizes=cuts[RANK]), np.concatenate(arriving))


@pytest.mark.parametrize(("kind", "count"), [("all_reduce", 2), ("reduce", 1), ("broadcast", 1)])
def test_each_execution_is_logged(kind, count):
    with jt.log_capture_scope(log_silent=1, log_vprefix="op.cc=100,exe=1000") as logs:
        x = jt.array(data(RANK, (5, 3)))
        y = getattr(x, f"mpi_{kind}")()
        assert y.data.shape == jt.grad(y, x).data.shape
    pattern = f"Jit op key (not )?found: nccl_{kind}.*"
    assert sum(bool(re.match(pattern, log["msg"])) for log in logs) == count


def mlp(dtype="float32"):
    jt.set_global_seed(0)
    weights = [jt.array(data(0, (16, 16), n) / 32, dtype) for n in range(3)]
    optimizer = nn.SGD(weights, 0.05)

    def step(x):
        for weight in weights:
            x = nn.matmul_transpose(x, weight).tanh()
        optimizer.step(x.sqr().mean())

    return weights, step


@pytest.mark.parametrize("wrapper", [lambda step: step, jt.jit])
def test_training_is_that_of_one_process(wrapper):
    """Long enough for the plan's parts to become CUDA graphs. The answer is from the CPU."""
    batches = [data(0, (8, 16), n) / 4 for n in range(7)]
    with jt.single_process_scope(), jt.flag_scope(use_cuda=0):
        alone, step = mlp()
        for batch in batches:
            step(jt.array(batch))
        expected = [weight.numpy() for weight in alone]
    weights, step = mlp()
    step = wrapper(step)
    with jt.flag_scope(mpi_bucket_bytes=1024):
        for batch in batches:
            step(jt.array(np.split(batch, SIZE)[RANK]))
    for weight, want in zip(weights, expected, strict=True):
        np.testing.assert_allclose(weight.numpy(), want, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_each_bucket_leaves_between_products_and_the_host_does_not_wait(watched, dtype):
    x = jt.array(data(RANK, (4, 16)), dtype)
    _, step = mlp(dtype)
    with jt.flag_scope(mpi_bucket_bytes=1024):
        with jt.flag_scope(cuda_graphs=0):
            for _ in range(2):
                watched.forget()
                step(x)
        products = [operation.products for operation in watched.collectives]
        # Three forward, and for each weight its gradient and, but for the first, its input's.
        assert len(watched.gemms) == 8
        assert products[0] <= 5
        assert products[0] < products[1] < products[2]
        for _ in range(6):
            watched.forget()
            step(x)
    assert (watched.waits, len(watched.collectives)) == (0, 3)
    assert watched.calls["cuGraphLaunch"] >= 3
    launches = [operation.launches for operation in watched.collectives]
    assert all(a < b for a, b in itertools.pairwise(launches))
    assert opened_gpus()[0].stream not in {operation.stream for operation in watched.collectives}


def test_a_product_is_summed_where_the_library_wrote_it(watched):
    weight, x = jt.array(data(0, (16, 16))), jt.array(data(RANK, (4, 16)))
    optimizer = nn.SGD([weight], 1)
    settings = {"log_silent": 1, "log_vprefix": "op.cc=100,fused_op.cc=100"}
    with jt.log_capture_scope(**settings) as logs:
        optimizer.backward(nn.matmul_transpose(x, weight).tanh().sqr().mean())
    keys = [log["msg"].split("found: ")[1] for log in logs if "found: " in log["msg"]]
    assert [key.split("_")[0] for key in keys[-2:]] == ["cublas", "nccl"]


def test_a_mean_over_labels_is_that_of_all_ranks():
    logs = jt.zeros((2, 2))
    labels = jt.array([0, -100 if RANK else 1])
    nn.SGD([logs], 1).step(nn.nll_loss(logs, labels))
    np.testing.assert_allclose(logs.numpy() * (SIZE + 1), [[SIZE, 0], [0, 1]], rtol=1e-6)
