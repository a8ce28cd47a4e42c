import subprocess
import sys
from pathlib import Path

SCRIPT = """
import importlib.metadata, multiprocessing, sys
import jittor as jt
import jittor.nn as nn
from jittor.dataset.mnist import MNIST
from jittor.models.alexnet import AlexNet
import jtvm

def same():
    assert (jt, nn, MNIST) == (jtvm, jtvm.nn, jtvm.dataset.MNIST)
    assert callable(jt.models.alexnet) and nn.__spec__.name == "jtvm.nn"
    assert jt.__version__ == importlib.metadata.version("jtvm")

if __name__ == "__main__":
    same()
    child = multiprocessing.get_context("spawn").Process(target=same)
    child.start()
    child.join()
    print(child.exitcode, sys.argv[1:])
    sys.exit(3)
"""


def test_jittor_is_jtvm_in_the_script_and_its_children(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "jtvm", "run", script, "--help", "a b"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (3, "0 ['--help', 'a b']\n"), done.stderr


def test_a_missing_script_is_named(jtvm):
    assert "absent.py: no such script" in jtvm.error("run", "absent.py")
