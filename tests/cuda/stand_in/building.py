"""Builds the stand-in driver, and kernels for it, with g++. All is cached by its sources' hash."""

import fcntl
import functools
import hashlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from jtvm.backends.cuda import nvrtc
from jtvm.settings import flags

HERE = Path(__file__).parent
# Tests that give a child an empty kernel cache do not mean it to build the driver again.
FOLDER_VARIABLE = "JTVM_TEST_STAND_IN_CACHE"
FOLDER = Path(os.environ.get(FOLDER_VARIABLE) or Path(flags.cache_path) / "stand-in")

real_compiled = nvrtc.compiled
_COMMON = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-fcf-protection=none", "-U_FORTIFY_SOURCE"]
_DRIVER = ["-O1", "-Wall", "-Werror=return-type", "-fvisibility=hidden", "-pthread"]
_KERNEL = [
    *("-O1", "-w", "-s", "-nostdlib", "-nostdinc", "-Wl,-Bsymbolic", "-fno-gnu-unique"),
    *("-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-stack-protector"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno"),
    *("-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"),
]
_DEFINITION = re.compile(
    r"__global__\s+void\s+(?:__launch_bounds__\((\d+)[^)]*\)\s*)?(\w+)\s*\([^)]*\)\s*\{"
)


def include_folder(header):
    """Where one of NVIDIA's wheels has it, or None."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else ()
    found = (path for root in roots for path in sorted(Path(root).glob(f"*/include/{header}")))
    return next((Path(str(path).removesuffix(header)) for path in found), None)


def what_is_missing():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "Linux on x86-64"
    if not shutil.which("g++"):
        return "g++"
    return None if include_folder("cuda.h") else "cuda.h, of the `test` extra"


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _texts(*folders):
    return [path.read_text() for folder in folders for path in sorted(folder.iterdir())]


def _library(source, options):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "library.so"
        command = ["g++", *_COMMON, *options, "-x", "c++", "-", "-o", output]
        process = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if process.returncode:
            raise RuntimeError(f"g++ cannot build for the stand-in:\n{process.stderr}")
        return output.read_bytes()


def _cached(name, build):
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        content = build()
        with tempfile.NamedTemporaryFile(dir=FOLDER, delete=False) as partial:
            partial.write(content)
        Path(partial.name).replace(path)
    return path


def driver_path():
    parts = "".join(f'#include "{path}"\n' for path in sorted(HERE.glob("driver/*.cc")))
    options = [*_DRIVER, "-isystem", include_folder("cuda.h")]
    sources = _texts(HERE / "driver"), (HERE / "kernel/machine.h").read_text()
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        name = f"driver-{_digest(sources, _COMMON, options)}.so"
        return _cached(name, lambda: _library(parts, options))


@functools.cache
def _kernel_options():
    has_fma = "fma" in Path("/proc/cpuinfo").read_text().split()
    version = subprocess.check_output(["g++", "-dumpversion"], text=True)
    # So that a variable that was never set does not happen to be zero.
    poison = ["-ftrivial-auto-var-init=pattern"] * (int(version.split(".")[0]) >= 12)
    return [*_KERNEL, *["-mfma"] * has_fma, *poison]


@functools.cache
def kernel_identity():
    """Of all that the stand-in adds to a kernel's source."""
    return _digest(_texts(HERE / "kernel"), _COMMON, _kernel_options())


def _exports(source):
    entries = "".join(
        f'{{"{name}", {name}, {bound or 1024}}}, ' for bound, name in _DEFINITION.findall(source)
    )
    return f"""
        extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
        static const stand_in::Entry stand_in_entries[] = {{{entries}{{}}}};
        stand_in::Exports stand_in_exports = {{nullptr, __bss_start, _end, stand_in_entries}};
    """


def compiled(source, arch, form="CUBIN"):
    """In place of `nvrtc.compiled`: an image for the stand-in, of a source that NVRTC accepts."""
    if form != "CUBIN":
        return real_compiled(source, arch, form)

    def build():
        real_compiled(source, arch)
        options = ["-include", HERE / "kernel/prelude.h", f"-D__CUDA_ARCH__={arch}0"]
        options += ["-I", nvrtc.HEADERS, *_kernel_options()]
        library = _library(source + _exports(source), options)
        return b"stand-in %d %d\n%s" % (arch, len(library), library)

    real = _texts(nvrtc.HEADERS), nvrtc.OPTIONS, nvrtc.version()
    return _cached(_digest(source, arch, real, kernel_identity()), build).read_bytes()
