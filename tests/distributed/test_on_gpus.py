"""Two ranks with a GPU each, which is the stand-in's unless the machine has them."""

import functools
from pathlib import Path

import pytest

import jtvm as jt
from tests.cuda.machine import working_cuda

# Rank 1 meets the other, but then queues nothing. So rank 0's host is stuck in the driver.
STUCK = """
    import time
    import jtvm as jt
    from tests.cuda.stand_in.control import stand_in

    x = jt.array([1.0])
    x.mpi_all_reduce().item()
    if jt.rank == 1:
        stand_in.fail("ncclAllReduce", 2)
        try:
            x.mpi_all_reduce()
        except Exception as error:
            print(error, flush=True)
        time.sleep(60)
    {setting}
    y = x.mpi_all_reduce()
    {trouble}
    print("the result is", y.item())
"""


@pytest.fixture
def machine():
    with working_cuda() as found:
        if jt.get_device_count() < 2:
            pytest.skip("this needs two GPUs")
        yield found


@pytest.fixture
def on_stand_in(machine, run_ranks):
    """Runs the text of a program on two ranks."""
    if machine.is_real:
        pytest.skip("only the stand-in can be watched, and made to fail")
    return functools.partial(run_ranks, 2, use_cuda=1, **machine.environment)


def test_every_rank_passes(machine, mpiexec):
    file = Path(__file__).with_name("ranks") / "on_gpus.py"
    options = ["-x", "-q", "--noconftest", "-p", "no:cacheprovider", "-p", "no:xdist"]
    variables = {"use_cuda": 1, "mpi_timeout": 120, "symbolic_shapes": 0, **machine.environment}
    job = mpiexec(2, "-m", "pytest", *options, file, **variables)
    assert job.returncode == 0, job.output
    assert job.output.count(" passed") == 2, job.output


def test_a_clean_end_finishes_what_is_queued_and_destroys_the_communicator(on_stand_in):
    program = """
        import atexit

        @atexit.register  # Before the import, so that it runs after jtvm's own.
        def report():
            print(f"queued {stand_in.queued}, destroyed {stand_in.calls['ncclCommDestroy']}")

        import jtvm as jt
        from tests.cuda.stand_in.control import stand_in

        jt.array([1.0]).mpi_all_reduce()
    """
    job = on_stand_in(program)
    assert (job.returncode, job.output.count("queued 0, destroyed 1")) == (0, 2), job.output


@pytest.mark.parametrize(
    ("setting", "trouble", "cause"),
    [
        (
            "jt.flags.mpi_timeout = 2",
            "",
            "waited 2 s for cuda:0, whose last collective is nccl_all",
        ),
        (
            "",
            "time.sleep(0.5); stand_in.nccl_state = 'RemoteError'",
            "on rank 0, nccl_all_reduce failed: remote process exited",
        ),
    ],
    ids=["silence", "error"],
)
def test_a_lost_peer_ends_the_job(on_stand_in, setting, trouble, cause):
    job = on_stand_in(STUCK.format(setting=setting, trouble=trouble))
    assert job.returncode != 0
    assert "ncclAllReduce failed: unhandled system error" in job.output
    assert cause in job.output
    assert "the result is" not in job.output


@pytest.mark.parametrize(
    ("devices", "cause"),
    [
        ("[0]", "ranks 0 and 1 use the same GPU"),
        ("[jt.rank, 1 - jt.rank]", "Each rank's collectives must stay on one GPU"),
    ],
)
def test_each_rank_needs_one_gpu_of_its_own(on_stand_in, devices, cause):
    program = f"""
        import jtvm as jt

        for jt.flags.device_id in {devices}:
            jt.array([1.0]).mpi_all_reduce()
    """
    job = on_stand_in(program)
    assert job.returncode != 0
    assert cause in job.output
