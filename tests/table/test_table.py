"""Each operator against PyTorch or NumPy: its values and two derivatives, over dtypes and shapes.

Each file in `rows` has a list `ROWS`. Without `--full`, a row runs its first call with one
derivative, and a seeded few run another call or dtype with both.
"""

import importlib
import itertools
import random
from pathlib import Path

from tests.table.row import check

ROWS = [
    row
    for path in sorted(Path(__file__).with_name("rows").glob("*.py"))
    for row in importlib.import_module(f"tests.table.rows.{path.stem}").ROWS
]
_SHARE_WITH_A_SECOND_CASE = 0.2


def _cases_of(row, is_full):
    """Each is the number of a call, a dtype, and the highest derivative."""
    every = list(itertools.product(range(len(row.calls)), row.dtypes, [2]))
    if is_full:
        return every
    chooser = random.Random(row.name)
    has_second = chooser.random() < _SHARE_WITH_A_SECOND_CASE
    return [(0, row.dtypes[0], 1), *[chooser.choice(every)] * has_second]


def pytest_generate_tests(metafunc):
    if "row" in metafunc.fixturenames:
        is_full = metafunc.config.getoption("--full")
        cases = [(row, *case) for row in ROWS for case in _cases_of(row, is_full)]
        names = ["-".join(map(str, (row.name, *case))) for row, *case in cases]
        metafunc.parametrize(("row", "call", "dtype", "order"), cases, ids=names)


def test_row(row, call, dtype, order):
    check(row, row.calls[call], dtype, order)


def test_no_two_rows_share_a_name():
    assert len({row.name for row in ROWS}) == len(ROWS)
