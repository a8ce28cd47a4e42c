"""The machine that a benchmark runs on, and the environment that its workers get."""

import os
import platform
import resource
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from scripts.benchmark.contenders import OWN, PACKAGES

# For the peers, glibc keeps freed memory, as jemalloc or tcmalloc would.
# Otherwise every step faults its large tensors in again, which slows `norm` by a quarter. It can
# add to their peak memory. jtvm runs as its users get it.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
# These override OpenBLAS's own detection of the CPU, and can hold it to slower kernels.
OPENBLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def describe_machine(frameworks: Iterable[str], **more: str) -> dict[str, Any]:
    """Prints what it returns."""
    cpu, cores = platform.processor(), os.cpu_count()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        cpu, cores = next(names, platform.machine()), len(os.sched_getaffinity(0))
    packages = ["numpy", *(PACKAGES.get(name, name) for name in frameworks if name not in OWN)]
    machine = {"cpu": cpu, "cores": cores, **more}
    machine |= {name: metadata.version(name) for name in packages}
    print(", ".join(f"{key} {value}" for key, value in machine.items()), flush=True)
    return machine


def kept_caches() -> Path:
    """The folder in which the peers' compiled code stays from one run to the next."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jtvm-benchmark"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _peer_caches(folder: Path) -> dict[str, str]:
    return {
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TMPDIR": str(folder),  # Inductor keeps its precompiled headers here, not in its cache
        "JAX_COMPILATION_CACHE_DIR": str(folder / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def usual_environment(framework: str) -> dict[str, str]:
    """With the user's own caches and schedule database."""
    inherited = {key: value for key, value in os.environ.items() if key not in OPENBLAS_OVERRIDES}
    return inherited if framework in OWN else KEEP_FREED_MEMORY | inherited


def warm_environment(framework: str, scratch: Path) -> dict[str, str]:
    """With the compiled code of earlier runs, and an empty schedule database in `scratch`."""
    if framework in OWN:
        return usual_environment(framework) | {"JTVM_DB": str(scratch / "schedules.db")}
    return usual_environment(framework) | _peer_caches(kept_caches())


def cold_environment(framework: str, scratch: Path) -> dict[str, str]:
    """With all caches and the schedule database in `scratch`."""
    own = {"JTVM_HOME": str(scratch / "jtvm"), "JTVM_DB": str(scratch / "schedules.db")}
    return usual_environment(framework) | own | _peer_caches(scratch)


def peak_memory() -> int:
    """The largest resident size of this process so far, in bytes."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux getrusage would also count the parent's size at the time of the fork.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
