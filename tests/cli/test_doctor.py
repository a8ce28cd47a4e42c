import pytest

import jtvm as jt
from jtvm.backends.cuda import libraries
from jtvm.backends.cuda.relay.cublas_api import cublas


def test_it_says_what_is_there_and_how_to_get_the_rest(jtvm, monkeypatch, database_file):
    if jt.has_cuda:
        pytest.skip("this machine has a GPU")
    found = jtvm.json("doctor")
    assert found["TVM"]["status"] == "ok"
    assert found["database"]["detail"].startswith(str(database_file))
    assert found["driver and GPUs"]["status"] == "missing"
    assert found["MPI"]["detail"].startswith("mpi4py ")
    assert not database_file.exists()

    def not_installed(name):
        raise libraries.MissingError(f"no {name}; {libraries.INSTALL_EXTRA}")

    cublas.cache_clear()
    monkeypatch.setattr(libraries, "path_of", not_installed)
    (line,) = [line for line in jtvm("doctor").splitlines() if line.startswith("cuBLAS")]
    assert "missing: no cublas; install it with `pip install" in line
