"""The files in `ranks` are tests that every rank of a job runs."""

from pathlib import Path

import pytest

FILES = sorted(Path(__file__).with_name("ranks").glob("check_*.py"))


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_every_rank_passes(mpiexec, file, ranks):
    options = ["-x", "-q", "--noconftest", "-p", "no:cacheprovider", "-p", "no:xdist"]
    job = mpiexec(ranks, "-m", "pytest", *options, file, mpi_timeout=120, symbolic_shapes=0)
    assert job.returncode == 0, job.output
    assert job.output.count(" passed") == ranks, job.output
