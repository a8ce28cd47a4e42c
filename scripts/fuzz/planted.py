"""`python -m scripts.fuzz.planted`: does the fuzzer notice a fault in the compiler?

Each fault is one edit of a copy of the source, on which the fuzzer then runs as usual.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]


class Fault(NamedTuple):
    path: str
    right: str
    wrong: str


FAULTS = {
    "equal-nodes-ignore-arguments": Fault(
        "jtvm/compiler/simplify.py", "(node.op, node.inputs, node.args)", "(node.op, node.inputs)"
    ),
    "composed-view-loses-its-fill": Fault(
        "jtvm/compiler/simplify.py", "x.inputs[0], both, inner.fill)", "x.inputs[0], both)"
    ),
    "inverse-ignores-a-stride": Fault(
        "jtvm/compiler/inversion.py", "self.conditions.append(expr.equal(remainder, expr.ZERO))", ""
    ),
    "window-lacks-its-last-tap": Fault(
        "jtvm/compiler/inversion.py", "ceil_div(tap.extent, period)", "max(tap.extent // period, 1)"
    ),
    "kernels-lose-their-order": Fault(
        "jtvm/compiler/fusion.py", "group.must_follow(producers)", "group.after -= producers"
    ),
    "temporaries-overlap": Fault(
        "jtvm/compiler/memory.py",
        "return offsets, size",
        "return {n: at & -128 for n, at in offsets.items()}, size",
    ),
    "tail-lacks-its-last-element": Fault(
        "schedules/cpu/elementwise.py", "tirx.LT(rest, stop)", "tirx.LT(rest + 1, stop)"
    ),
    "contraction-forgets-earlier-blocks": Fault(
        "schedules/cpu/contraction.py", "int64(block_number), int64(first))", "int64(0), int64(0))"
    ),
    "padding-is-read-and-then-masked": Fault(
        "schedules/cpu/point.py",
        "self._masked_load(access, guard), zero)",
        "load(buffer, self._offset(access.offset)), zero)",
    ),
    "threads-skip-an-iteration": Fault(
        "jtvm/backends/cpu/driver.py",
        "stop = share_start(owner + 1)",
        "stop = share_start(owner + 1) - lesser(owner, 1)",
    ),
}


def plant(fault: Fault, folder: Path) -> None:
    for name in ("jtvm", "schedules", "tuner", "scripts"):
        shutil.copytree(REPOSITORY / name, folder / name, symlinks=True)
    source = (folder / fault.path).read_text()
    if source.count(fault.right) != 1:
        raise ValueError(f"{fault.path} no longer has {fault.right!r} once")
    (folder / fault.path).write_text(source.replace(fault.right, fault.wrong))


def _hunt(fault: Fault, options: list[str]) -> re.Match[str] | None:
    """The first failure. It counts only if the same program passes without the fault."""
    command = [sys.executable, "-m", "scripts.fuzz", "--quiet", "--shrink-seconds=0", *options]
    with tempfile.TemporaryDirectory(prefix="jtvm-planted-") as folder:
        plant(fault, Path(folder))
        run = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
    failure = re.search(r"^# seed (\d+) FAILED: (.*)", run.stdout, re.MULTILINE)
    if failure is None:
        return None
    clean = subprocess.run(
        [*command, "--seeds", failure[1]], cwd=REPOSITORY, stdout=subprocess.DEVNULL, check=False
    )
    return None if clean.returncode else failure


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.fuzz.planted", description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS), metavar="NAME")
    arguments, options = parser.parse_known_args()
    missed = 0
    for name in arguments.faults:
        failure = _hunt(FAULTS[name], ["--count=1000", *options])
        missed += failure is None
        print(f"{name}: {f'seed {failure[1]}, {failure[2]}' if failure else 'MISSED'}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
