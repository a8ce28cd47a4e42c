"""`jtvm doctor`."""

from __future__ import annotations

import ctypes
import platform
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import NamedTuple

from jtvm.backends.cpu.host import host_target, model_name
from jtvm.backends.relay.onednn import OneDnn
from jtvm.cli import gpu_checks
from jtvm.cli.arguments import Commands, Options, add_command, add_json
from jtvm.cli.output import bytes_text, counted, print_facts, print_json
from jtvm.errors import DeviceError, JtvmError
from jtvm.runtime.cache_upkeep import cache_usage
from jtvm.runtime.cuda_flags import cuda_absence
from jtvm.tuner.database import database_path

FOUND, MISSING, FAILED = "ok", "missing", "failed"


class Finding(NamedTuple):
    name: str
    status: str
    detail: str


def add_to(commands: Commands) -> None:
    parser = add_command(
        commands,
        "doctor",
        "Show what jtvm finds on this machine, and how to get what is missing. Each GPU also runs "
        "a small kernel, matmul and convolution, whose results are checked.",
        "\njtvm doctor\njtvm doctor --json",
        _run,
    )
    add_json(parser)


def _run(options: Options) -> None:
    findings = [*_of_the_host(), *_of_cuda()]
    if options.json:
        print_json(
            {name: {"status": status, "detail": detail} for name, status, detail in findings}
        )
    else:
        print_facts(
            {
                name: text if status == FOUND else f"{status}: {text}"
                for name, status, text in findings
            }
        )
    if failed := [finding.name for finding in findings if finding.status == FAILED]:
        raise DeviceError(f"these checks failed: {', '.join(failed)}")


def _look(name: str, describe: Callable[[], str], otherwise: str = MISSING) -> Finding:
    try:
        return Finding(name, FOUND, describe())
    except (JtvmError, OSError) as error:
        return Finding(name, otherwise, str(error))


def _of_the_host() -> Iterator[Finding]:
    target = host_target()
    yield Finding("Python", FOUND, f"{platform.python_version()} on {platform.platform()}")
    yield Finding("CPU", FOUND, f"{model_name()}, with vectors of {8 * target.vector_bytes} bits")
    yield Finding("threads", FOUND, str(target.threads))
    yield _look("TVM", _tvm)
    yield _look("kernel cache", _kernel_cache)
    yield _look("database", _database)
    absence = OneDnn().absence()
    yield Finding("oneDNN", MISSING if absence else FOUND, absence or "can be loaded")
    yield _look("MPI", _mpi)


def _kernel_cache() -> str:
    usage = cache_usage()
    return f"{usage.path} ({counted(usage.files, 'kernel')}, {bytes_text(usage.bytes)})"


def _database() -> str:
    return f"{database_path()}{'' if database_path().exists() else ' (nothing is tuned yet)'}"


def _tvm() -> str:
    try:
        return metadata.version("apache-tvm")
    except metadata.PackageNotFoundError:
        raise JtvmError("the package apache-tvm is not installed; install jtvm with pip") from None


def _mpi() -> str:
    """It is not imported, which would start it."""
    try:
        version = metadata.version("mpi4py")
    except metadata.PackageNotFoundError:
        raise JtvmError('install it with `pip install "jtvm[mpi]"`') from None
    return f"mpi4py {version}, with {shutil.which('mpiexec') or 'no mpiexec on the PATH'}"


def _of_cuda() -> Iterator[Finding]:
    # The other commands do not pay for these imports.
    from jtvm.backends.cuda import driver, gpu, libraries, nccl_api, nvrtc
    from jtvm.backends.cuda.relay.cublas_api import cublas
    from jtvm.backends.cuda.relay.cudnn_api import cudnn

    def of_cublas() -> str:
        cublas()
        return libraries.path_of("cublas")

    def of_cudnn() -> str:
        version = cudnn().cudnnGetVersion()
        return f"{version // 10000}.{version // 100 % 100}, {libraries.path_of('cudnn')}"

    def of_gpu(index: int) -> str:
        if absence := cuda_absence(index):
            raise DeviceError(absence)
        found = gpu.gpu_at(index)
        return (
            f"{found.name}, sm_{found.target.arch}, {found.target.multiprocessors} "
            f"multiprocessors, {found.total_bytes / 2**30:.1f} GiB"
        )

    def of_driver() -> str:
        version = libraries.result_of(driver.driver().cuDriverGetVersion, ctypes.c_int)
        return f"for CUDA {driver.version_text(version)}, with {counted(gpu.gpu_count(), 'GPU')}"

    has_gpus = (finding := _look("driver and GPUs", of_driver)).status == FOUND
    yield finding
    yield _look("NVRTC", nvrtc.version)
    yield _look("cuBLAS", of_cublas)
    yield _look("cuDNN", of_cudnn)
    yield _look("NCCL", lambda: f"{nccl_api.version()}, {libraries.path_of('nccl')}")
    for index in range(gpu.gpu_count() if has_gpus else 0):
        name = f"cuda:{index}"
        described = _look(name, partial(of_gpu, index))
        yield described
        for what, check in gpu_checks.CHECKS.items() if described.status == FOUND else ():
            yield _look(f"{name} {what}", partial(gpu_checks.verdict, check, name), FAILED)
