"""How a job starts and ends."""

import re
import signal

import pytest

from jtvm.backends.ranks.job import usable_cores

# Rank 1 fails while rank 0 waits for it, or works on by itself.
FAILING = """
    import os, signal, sys, time
    import jtvm as jt
    jt.mpi.mpi_barrier()
    if jt.rank == 1:
        print("failing at", time.time(), flush=True)
        {fault}
    {rest}
"""
WAITING = "jt.array([1.0]).mpi_all_reduce()"


@pytest.mark.parametrize(
    ("fault", "rest", "cause"),
    [
        ("raise KeyError('no such label')", WAITING, "rank 1 raised KeyError: 'no such label'"),
        ("raise KeyError('no such label')", "time.sleep(60)", "rank 1 raised KeyError"),
        ("os.kill(os.getpid(), signal.SIGKILL)", WAITING, rf"(?i)signal {signal.SIGKILL:d}"),
        ("sys.exit(0)", WAITING, r"mpi_all_reduce.*\n.*rank 1: the end of the program"),
        ("time.sleep(60)", f"jt.flags.mpi_timeout = 1; {WAITING}", "waited 1 s .* mpi_all_reduce"),
    ],
)
def test_a_fault_ends_the_whole_job_with_its_cause(run_ranks, fault, rest, cause):
    job = run_ranks(2, FAILING.format(fault=fault, rest=rest))
    assert job.returncode != 0
    assert re.search(cause, job.output), job.output
    assert job.ended - float(re.search(r"failing at (\S+)", job.output)[1]) < 10


def test_a_rank_that_has_caught_ctrl_c_may_finish_saving(run_ranks):
    job = run_ranks(
        2,
        """
        import signal, time
        import jtvm as jt
        jt.mpi.mpi_barrier()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            jt.mpi.mpi_barrier() if jt.rank else time.sleep(60)
        except KeyboardInterrupt:
            if jt.rank == 0:
                time.sleep(1)
                print("saved")
        """,
    )
    assert "saved" in job.stdout, job.output


def test_a_replay_refuses_sizes_that_it_did_not_record(run_ranks):
    job = run_ranks(
        2,
        """
        import jtvm as jt
        gather = jt.jit(lambda x: x.mpi_all_gather())
        for size in (1, 1, 1, 1 + jt.rank):
            gather(jt.array([1.0] * size))
        """,
    )
    assert job.returncode != 0
    assert "recorded when the ranks had [1, 1], and now they have [1, 2]" in job.output


def test_outside_mpiexec_there_is_one_rank_and_no_mpi(run_python):
    run_python("""
        import sys
        import jtvm as jt
        assert (jt.in_mpi, jt.rank, jt.world_size, jt.mpi.local_rank()) == (False, 0, 1, 0)
        x = jt.array([1.0, 2.0])
        y = x.mpi_all_reduce("mean").mpi_all_gather().mpi_all_to_all().mpi_broadcast()
        assert (y.tolist(), jt.grad(y, x).tolist()) == ([1, 2], [1, 1])
        jt.mpi.mpi_barrier()
        assert "mpi4py" not in sys.modules
    """)


def test_ranks_share_the_cores_and_a_seed_and_their_children_are_no_ranks(run_ranks):
    job = run_ranks(
        2,
        """
        import subprocess, sys
        import jtvm as jt
        from jtvm.backends.cpu.host import host_target
        child = "import jtvm; assert not jtvm.in_mpi"
        subprocess.run([sys.executable, "-c", child], check=True)
        sys.stdout.write(f"{host_target().threads} {jt.get_seed()}\\n")
        """,
    )
    assert job.returncode == 0, job.output
    first, second = job.stdout.splitlines()
    assert first == second
    assert 1 <= int(first.split()[0]) <= max(len(usable_cores()) // 2, 1)


def test_without_mpi4py_the_ranks_do_not_train_apart(run_ranks):
    program = "import sys; sys.modules['mpi4py'] = None; import jtvm; print(jtvm.world_size)"
    assert 'pip install "jtvm[mpi]"' in run_ranks(2, program).output
    assert run_ranks(2, program, use_mpi=0).stdout.split() == ["1", "1"]


def test_a_script_for_jittor_runs_on_ranks(mpiexec, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import sys\nimport jittor as jt\nsys.stdout.write(f'{sys.argv[1]}{jt.rank} ')"
    )
    job = mpiexec(2, "-m", "jtvm", "run", script, "rank")
    assert (job.returncode, sorted(job.output.split())) == (0, ["rank0", "rank1"])


RESUMING = """
    import os, signal, sys
    import numpy as np
    import jtvm as jt
    from jtvm import nn
    from jtvm.dataset import TensorDataset

    jt.set_global_seed(0)
    x, y = np.random.randn(22, 4).astype("float32"), np.random.randn(22, 1).astype("float32")
    loader = TensorDataset(x, y).set_attrs(batch_size=4, shuffle=True)
    model = nn.Sequential(nn.Dropout(0.3), nn.Linear(4, 1))
    model.train()
    optimizer = nn.SGD(model.parameters(), 0.05, momentum=0.9)
    parts, path = {"model": model, "optimizer": optimizer, "loader": loader}, os.environ["SAVED"]
    if os.path.exists(path):
        saved = jt.load(path)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        jt.set_rng_state(saved["random"])
        print("resumed at step", optimizer.n_step)
    while optimizer.n_step < 12:
        for inputs, targets in loader:
            optimizer.step(nn.mse_loss(model(inputs), targets))
            if jt.rank == 0 and optimizer.n_step % 4 == 0:
                state = {name: part.state_dict() for name, part in parts.items()}
                jt.save({**state, "random": jt.get_rng_state()}, path)
            if jt.rank == 1 and optimizer.n_step == int(os.environ["DIES"]):
                os.kill(os.getpid(), signal.SIGKILL)
    if jt.rank == 1:
        print("weights", model[1].weight.numpy().tobytes().hex())
"""


def test_a_killed_job_resumes_bit_for_bit(run_ranks, tmp_path):
    whole = run_ranks(2, RESUMING, SAVED=tmp_path / "whole", DIES=0)
    assert run_ranks(2, RESUMING, SAVED=tmp_path / "cut", DIES=10).returncode != 0
    resumed = run_ranks(2, RESUMING, SAVED=tmp_path / "cut", DIES=0)
    assert resumed.returncode == 0, resumed.output
    assert "resumed at step 8" in resumed.output
    assert re.search(r"weights \w+", whole.output)[0] in resumed.output
