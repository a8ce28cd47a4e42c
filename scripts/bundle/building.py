"""Downloads what a GPU machine with PyTorch lacks, and leaves it packed in the checkout."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from scripts.bundle.packing import pack

MOST_BYTES = 64 << 20
FOLDER = ".bundle"
MANIFEST = "manifest.json"
# There is no room for apache-tvm-ffi-orcjit. Without it, the CPU's kernels load by TVM's own JIT.
CARRIED = ("apache-tvm", "apache-tvm-ffi", "tqdm")
PLATFORM = "manylinux_2_28_x86_64"


class BundleError(Exception):
    """Its message is all that the user needs."""


def requirements(checkout: Path) -> list[str]:
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    by_name = {re.split(r"[^\w.-]", line)[0]: line for line in project["dependencies"]}
    return [by_name[name] for name in CARRIED]


def download(wanted: list[str], python_version: str, folder: Path) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", str(folder)]
    target = ["--python-version", python_version, "--implementation", "cp", "--platform", PLATFORM]
    if subprocess.run([*command, "--only-binary=:all:", *target, *wanted], check=False).returncode:
        raise BundleError(f"pip could not download {', '.join(wanted)} for Python {python_version}")


def checkout_files(checkout: Path) -> list[Path]:
    """Those that git tracks, and the new ones that it does not ignore."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
    if listing.returncode:
        raise BundleError(f"git cannot list the files of {checkout}: {listing.stderr.strip()}")
    paths = (checkout / name for name in listing.stdout.split("\0") if name)
    return [path for path in paths if path.is_file() or path.is_symlink()]


def build(checkout: Path, python_version: str, tar: Path | None = None) -> None:
    """If it fails, an earlier bundle stays as it was."""
    folder = checkout / FOLDER
    sources = [path for path in checkout_files(checkout) if path != tar]
    with tempfile.TemporaryDirectory() as scratch:
        download(requirements(checkout), python_version, Path(scratch))
        wheels = sorted(Path(scratch).glob("*.whl"))
        archives = pack(wheels)
    manifest = json.dumps(
        {
            "python": python_version,
            "wheels": [wheel.name for wheel in wheels],
            "archives": [archive.name for archive in archives],
        },
        indent=2,
    )
    packed = len(manifest) + sum(archive.stat().st_size for archive in archives)
    own = sum(path.lstat().st_size for path in sources)
    sizes = f"{_mib(packed)} in {FOLDER} and {_mib(own)} of the checkout make {_mib(packed + own)}"
    if packed + own > MOST_BYTES:
        largest = max(sources, key=lambda path: path.lstat().st_size)
        raise BundleError(
            f"{sizes}, which is over {_mib(MOST_BYTES)}. The largest file of the checkout is "
            f"{largest.relative_to(checkout)}, with {_mib(largest.lstat().st_size)}"
        )

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for archive in archives:
        shutil.copyfile(archive, folder / archive.name)
    (folder / MANIFEST).write_text(manifest)
    print(f"{sizes}, of the {_mib(MOST_BYTES)} allowed")
    if tar:
        with tarfile.open(tar, "w:gz", compresslevel=1) as whole:
            for path in (*sources, *sorted(folder.iterdir())):
                whole.add(path, "jtvm" / path.relative_to(checkout))
        print(f"{tar} has both, in {_mib(tar.stat().st_size)}")


def _mib(nbytes: int) -> str:
    return f"{nbytes / 2**20:.2f} MiB"
