"""Each rank knows the data of all, so NumPy gives the right answer."""

import itertools

import numpy as np
import pytest

import jtvm as jt
from jtvm.cli.main import main
from jtvm.errors import ArgumentError, CollectiveError, ShapeError

RANK, SIZE = jt.rank, jt.world_size
RANKS = range(SIZE)


def data(rank, shape, salt=0):
    return np.random.default_rng([rank, salt]).integers(-9, 9, shape).astype("float32")


def equal(var, want):
    np.testing.assert_array_equal(var.numpy(), want, strict=True)


def check(collective, in_numpy, shapes):
    """Values, and for the gradient: <collective(v), w> = <v, gradient> over all ranks."""
    inputs = [data(rank, shape) for rank, shape in zip(RANKS, shapes, strict=False)]
    x, outputs = jt.array(inputs[RANK]), in_numpy(inputs)
    y = collective(x)
    equal(y, outputs[RANK].astype("float32"))
    weights = [data(rank, output.shape, 1) for rank, output in enumerate(outputs)]
    gradient = jt.grad((y * jt.array(weights[RANK])).sum(), x).numpy()
    want = np.zeros_like(gradient)
    for index in np.ndindex(want.shape):
        probes = [np.zeros_like(each) for each in inputs]
        probes[RANK][index] = 1
        want[index] = sum((a * b).sum() for a, b in zip(in_numpy(probes), weights, strict=True))
    np.testing.assert_array_equal(gradient, want)


SAME = itertools.repeat((5, 3))


def test_the_ranks_know_their_places():
    assert jt.in_mpi
    assert (jt.mpi.world_rank(), jt.mpi.local_rank(), jt.mpi.world_size()) == (RANK, RANK, SIZE)
    assert jt.array([RANK]).mpi_all_gather().tolist() == list(RANKS)


def test_all_reduce():
    check(lambda x: x.mpi_all_reduce(), lambda xs: [sum(xs)] * SIZE, SAME)
    check(lambda x: x.mpi_all_reduce("mean"), lambda xs: [sum(xs) / SIZE] * SIZE, SAME)


def test_reduce_and_broadcast():
    check(lambda x: x.mpi_reduce(root=1), lambda xs: [sum(xs) * (r == 1) for r in RANKS], SAME)
    check(lambda x: x.mpi_broadcast(1), lambda xs: [xs[1]] * SIZE, SAME)


def test_the_plain_gradients():
    x = jt.array(data(RANK, (5, 3)))
    found = [jt.grad(f(x), x).numpy() for f in (jt.Var.mpi_all_reduce, jt.Var.mpi_reduce)]
    found.append(jt.grad(x.mpi_broadcast(), x).numpy())
    assert [set(each.flat) for each in found] == [{SIZE}, {1}, {SIZE * (RANK == 0)}]


def test_a_second_derivative():
    x = jt.array([RANK + 1.0])
    first = jt.grad(x.mpi_all_reduce() ** 3, x)
    total = SIZE * (SIZE + 1) / 2
    assert (first.item(), jt.grad(first, x).item()) == (3 * SIZE * total**2, 6 * SIZE**2 * total)


@pytest.mark.parametrize("dim", [0, 1])
def test_all_gather_of_uneven_and_empty_pieces(dim):
    shapes = [(rank, 3) if dim == 0 else (3, rank) for rank in RANKS]
    check(lambda x: x.mpi_all_gather(dim), lambda xs: [np.concatenate(xs, dim)] * SIZE, shapes)


@pytest.mark.parametrize("dim", [0, -1])
def test_reduce_scatter(dim):
    check(
        lambda x: x.mpi_reduce_scatter(dim=dim), lambda xs: np.array_split(sum(xs), SIZE, dim), SAME
    )


@pytest.mark.parametrize(("split", "joined"), [(0, 0), (0, 1), (2, 1)])
def test_all_to_all(split, joined):
    def in_numpy(xs):
        pieces = [np.array_split(x, SIZE, split) for x in xs]
        return [np.concatenate([row[rank] for row in pieces], joined) for rank in RANKS]

    shapes = [(5 + rank, 2) if joined == 0 else (5, 1 + rank, 3) for rank in RANKS]
    check(lambda x: x.mpi_all_to_all(split, joined), in_numpy, shapes)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "bfloat16"])
def test_dtypes(dtype):
    x = jt.array(np.array([1, 0, RANK == 1]), dtype)
    total, copy = x.mpi_all_reduce(), x.mpi_broadcast(1)
    assert (total.dtype, copy.dtype) == ("int32" if dtype == "bool" else dtype, dtype)
    assert (total.tolist(), copy.tolist()) == ([SIZE, 0, 1], [1, 0, 1])


def test_ranks_may_lay_a_var_out_differently():
    images = jt.array(data(0, (2, 16, 5, 5)))
    y = jt.nn.conv2d(images, jt.array(data(0, (16, 16, 1, 1))))
    values = y.numpy()
    assert y._node.buffer.layout is not None
    equal((y if RANK else jt.array(values)).mpi_all_reduce(), values * SIZE)


def test_it_does_not_matter_which_rank_reads_what():
    results = [(jt.array([float(n)]) * (RANK + 1)).mpi_all_reduce() for n in range(4)]
    jt.array([1.0]).mpi_broadcast()  # Nobody ever reads this one.
    order = [[3, 0, 0], [], [1], [2, 1]][RANK]
    assert [results[n].item() for n in order] == [n * SIZE * (SIZE + 1) / 2 for n in order]
    jt.mpi.mpi_barrier()


def test_each_execution_is_logged():
    with jt.log_capture_scope(log_silent=1, log_vprefix="op.cc=100") as logs:
        x = jt.array([1.0])
        jt.grad(x.mpi_reduce(), x).sync()
    keys = [log["msg"].split("found: ")[1] for log in logs if "mpi_" in log["msg"]]
    assert keys == ["mpi_reduce«Tx:float32", "mpi_broadcast«Tx:float32"]


def test_jit_replays_them():
    bodies = itertools.count()

    @jt.jit
    def step(x):
        next(bodies)
        y = (x * 2).mpi_all_gather()
        return y + 1, jt.grad(y, x)

    for n in range(5):
        y, gradient = step(jt.array([float(n + RANK)]))
        assert (y.tolist(), gradient.item()) == ([2 * (n + r) + 1 for r in RANKS], 2 * SIZE)
    assert next(bodies) == 2


def test_the_forms_that_assign():
    array, x, y, z = np.full((2, 2), RANK, "int64").T, *(jt.array([RANK + 1]) for _ in range(3))
    jt.mpi.broadcast(array, 1)
    jt.mpi.var_broadcast(x, 1)
    jt.mpi.var_all_reduce(y)
    jt.mpi.var_reduce(z, 1)
    total = SIZE * (SIZE + 1) // 2
    assert array.tolist() == [[1, 1], [1, 1]]
    assert (x.item(), y.item(), z.item()) == (2, total, total * (RANK == 1))


def test_one_rank_can_work_alone():
    @jt.single_process_scope(rank=1)
    def alone():
        return jt.in_mpi, jt.array([5]).mpi_all_reduce().mpi_all_gather().tolist()

    assert alone() == ((False, [5]) if RANK == 1 else None)
    assert jt.in_mpi


def test_a_mismatch_is_named_on_every_rank_and_can_be_survived():
    x = jt.ones(3 if RANK else 2)
    with pytest.raises(CollectiveError, match=r"rank 0: mpi_all_reduce\(add\) of float32\[2\]"):
        x.mpi_all_reduce()
    with pytest.raises(CollectiveError, match=r"mpi_barrier \(.*check_collectives.py:\d+\)"):
        jt.mpi.mpi_barrier() if RANK else x.mpi_broadcast()
    with pytest.raises(CollectiveError, match="not those that they are sent"):
        jt.ones(SIZE).mpi_all_to_all(received_sizes=[1 + (RANK == 1)] * SIZE)
    assert jt.array([1]).mpi_all_reduce().item() == SIZE


def test_bad_arguments():
    x = jt.ones(3)
    with pytest.raises(ArgumentError, match=f"no rank {SIZE} among {SIZE}"):
        x.mpi_broadcast(SIZE)
    with pytest.raises(ArgumentError, match="op is"):
        x.mpi_all_reduce("median")
    with pytest.raises(ShapeError, match="add up to 3"):
        x.mpi_reduce_scatter(sizes=[1] * (SIZE - 1) + [9])


@pytest.mark.parametrize("command", ["profile", "tune"])
def test_a_rank_measures_no_script_that_would_run_alone(command, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("JTVM_DB", str(tmp_path / "schedules.db"))
    assert main([command, __file__]) == 1
    assert "Leave mpiexec out" in capsys.readouterr().err
