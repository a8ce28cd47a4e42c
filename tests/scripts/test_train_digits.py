import gzip
import re
import subprocess
import sys
from pathlib import Path

from tests.scripts.idx_files import NAMES, write_data_set

EXAMPLE = Path(__file__).parents[2] / "scripts" / "examples" / "train_digits.py"


def run_example(*arguments):
    command = [sys.executable, EXAMPLE, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def accuracy(finished):
    assert finished.returncode == 0, finished.stderr
    return float(re.search(r"held-out accuracy: ([\d.]+)%", finished.stdout)[1])


def test_learns_the_bundled_digits():
    finished = run_example()
    assert accuracy(finished) >= 97
    assert "100%|" in finished.stderr


def test_learns_from_a_folder_of_odd_sized_images(tmp_path):
    write_data_set(tmp_path, pack=gzip.compress)
    assert accuracy(run_example("--data", tmp_path, "--epochs", "15")) == 100


def test_a_bad_file_ends_it_with_one_line(tmp_path):
    write_data_set(tmp_path)
    (tmp_path / NAMES[0]).write_bytes(b"\0\0\x08\x03")
    finished = run_example("--data", tmp_path)
    assert finished.returncode == 1
    assert re.fullmatch(f"error: .*{NAMES[0]}: truncated.*\n", finished.stderr)


def test_images_too_small_to_pool_are_refused(tmp_path):
    write_data_set(tmp_path, size=(3, 8))
    finished = run_example("--data", tmp_path)
    assert finished.returncode == 1
    assert re.fullmatch("error: .*are 3x8, but .* 4x4\n", finished.stderr)
