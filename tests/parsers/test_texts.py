import argparse
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import jtvm as jt
from jtvm import settings
from jtvm.backends.cpu import host
from jtvm.cli import arguments, model_steps
from jtvm.errors import ArgumentError, CompileError, DatabaseError, DeviceError
from jtvm.ir import expr
from jtvm.ir.evaluate import evaluate
from jtvm.ir.parse import Extra, IndexParser
from jtvm.runtime.cpp.source import cpp_file
from jtvm.runtime.devices import _parsed as parse_device
from jtvm.testing import simple_parser
from jtvm.tuner import exchange, upkeep
from jtvm.tuner.database import Database
from tests.ir.c_expressions import BINARY, random_formula
from tests.parsers.mutations import damaged_bytes, damaged_json, damaged_text

EXPORT = (Path(__file__).parents[1] / "tuner" / "formats" / "1.jsonl").read_bytes()
C_WORDS = [*BINARY, *"()?:!", "@e0(i1)", "@e1(i0)", "0.5", ">>62", "<<62", "/" + "9" * 18, "*1e308"]


def damaged_formula(rng):
    text = random_formula(rng, 2, rng.randint(1, 3)).text
    text = text.replace(
        "i1", rng.choice(["i1", "@e0(i1)", "@e1(i1)", "(@e0(i0)<<61)", "(@e0(1)>>61)"])
    )
    return damaged_text(rng, text, C_WORDS) if rng.random() < 0.7 else text


def test_damaged_index_expressions_are_refused_or_have_a_value(fuzz):
    grid = np.indices((7, 5))
    names = dict(zip(("i0", "i1"), expr.axes_of((7, 5)), strict=True))

    def variable(atom, indices):
        return grid[atom.data[0]] if atom.op == "axis" else np.int64(3) - indices[0]

    def read(text):
        parsed = IndexParser(names, [Extra(1, False), Extra(1, True)]).index(text)
        values = np.asarray(evaluate(parsed, variable))
        # Guards are dropped on the word of these bounds.
        assert parsed.low <= int(values.min()) <= int(values.max()) <= parsed.high

    fuzz(damaged_formula, read, ArgumentError, 400)


def test_damaged_index_expressions_in_operators(fuzz):
    x, y, extras = jt.ones(7), jt.ones(7, 5), [jt.arange(7), jt.ones(7)]

    def read(text):
        assert x.reindex([7, 5], [text], 0, [text], extras).shape == [7, 5]
        assert y.reindex_reduce("add", [7], [text], [], extras).shape == [7]

    fuzz(damaged_formula, read, ArgumentError)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("@e0(i0)>>62>>62", "overflows 64 bits"),
        ("(@e0(i0)<<62) < -(@e0(i0)<<62)", "overflows 64 bits"),
    ],
)
def test_numbers_that_no_kernel_would_read_as_written(text, problem):
    with pytest.raises(ArgumentError, match=problem):
        jt.ones(7).reindex([7], [text], extras=[jt.arange(7)])


EQUATIONS = {
    "ij,jk->ik": [(2, 3), (3, 2)],
    "...ij,...j": [(3, 1, 2, 2), (4, 2)],
    "ii->i": [(3, 3)],
    "ab,bc,cd->da": [(2, 2), (2, 1), (2, 0)],
    "i...,i->...": [(2, 3), (2,)],
}


def test_damaged_equations_mean_what_they_do_in_pytorch(fuzz):
    def damage(rng):
        equation, shapes = rng.choice(list(EQUATIONS.items()))
        letters = damaged_text(rng, " ".join(equation), [*"ijkA,", "...", "->"])
        return letters.replace(" ", ""), shapes

    def read(given):
        equation, shapes = given
        try:
            expected = torch.einsum("".join(equation.split()), *map(torch.ones, shapes)).shape
        except (RuntimeError, TypeError, ValueError, LookupError):
            expected = None
        try:
            shape = jt.einsum(equation, *map(jt.ones, shapes)).shape
        except ArgumentError:
            assert expected is None
            raise
        assert expected is not None
        assert shape == (expected or (1,))

    fuzz(damage, read, ArgumentError, 300)


def test_the_limits_of_an_equation():
    x = jt.ones(2)
    assert jt.einsum("i".ljust(4096), x).shape == [2]
    with pytest.raises(ArgumentError, match="longer than 4096"):
        jt.einsum("i".ljust(4097), x)
    with pytest.raises(ArgumentError, match="up to 128 operands, not 129"):
        jt.einsum(",".join("i" * 129), *[x] * 129)


def test_damaged_exports_are_refused_or_survive_the_database(fuzz, tmp_path):
    database, fields = Database(tmp_path / "schedules.db"), json.loads(EXPORT.splitlines()[0])

    def damage(rng):
        saved = rng.choice(
            [EXPORT, gzip.compress(EXPORT, mtime=0), EXPORT.decode().encode("utf-16")]
        )
        return rng.choice(
            [damaged_bytes(rng, saved), json.dumps(damaged_json(rng, fields)).encode()]
        )

    def read(content):
        records = exchange.read_records(io.BytesIO(content), "export")
        assert exchange.read_records(io.BytesIO(exchange.to_lines(records).encode()), "") == records
        try:
            upkeep.merge(database, records)
        except DatabaseError as error:
            pytest.fail(f"what was read cannot be stored: {error}")
        assert len(database.records({one.key for one in records})) == len({r.key for r in records})

    fuzz(damage, read, DatabaseError)


def test_blank_lines_are_counted_and_cost_little(bounded):
    content = b"\r\n" * 10**7 + b"\r \n" + EXPORT + b"}"
    with bounded(), pytest.raises(DatabaseError, match=f"line {10**7 + 5}: not JSON"):
        exchange.read_records(io.BytesIO(content), "export")


def threads(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host.os, "environ", {"JTVM_NUM_THREADS": text})
        return host._threads()


def flag_values(text):
    for name in ("amp_level", "log_v", "l1_cache_size", "log_file"):
        settings.flag_scope(**{name: text})


def log_with(text):
    with jt.log_capture_scope(log_vprefix=text, log_silent=1):
        jt.LOG.i("a line")


def expand(text):
    cpp_file("", text, [(2, "float32")], [(1, "float32")], {})


SETTINGS = [
    (arguments.duration, "1.5m", argparse.ArgumentTypeError),
    (arguments.days, "1.5d", argparse.ArgumentTypeError),
    (arguments.file_name, "~", argparse.ArgumentTypeError),
    # argparse reports a ValueError as it does its own.
    (arguments.count, "20", (argparse.ArgumentTypeError, ValueError)),
    (model_steps.image_shape, "(16, 3,8x8)", (argparse.ArgumentTypeError, ValueError)),
    (threads, "2", ArgumentError),
    (flag_values, "4", ArgumentError),
    (log_with, "test=1,exe=10", ArgumentError),
    (lambda text: parse_device(text, None), "cpu:1 ", (ArgumentError, DeviceError)),
    (simple_parser, "{k:-2, order0:[0,], }", ArgumentError),
    (expand, "@alias(x, in0) @out(i) = @x(i, f(1, ')')); /* @y( */", CompileError),
]


@pytest.mark.parametrize(("read", "sound", "kinds"), SETTINGS, ids=[s[1] for s in SETTINGS])
def test_damaged_settings(fuzz, read, sound, kinds):
    fuzz(lambda rng: damaged_text(rng, sound), read, kinds)


def test_settings_as_people_type_them():
    assert (arguments.duration("5M\r"), arguments.days(" 2D"), threads("3\r")) == (300, 2, 3)
    with pytest.raises(argparse.ArgumentTypeError, match="expected a time"):
        arguments.duration("1e30h")
    for value in (float("inf"), 2**63):
        with pytest.raises(ArgumentError, match="takes an integer"):
            jt.flag_scope(mpi_timeout=value)
    with pytest.raises(ArgumentError, match="simple_parser reads"):
        simple_parser("{k:" + "-" * 10_000 + "1}")


def test_a_leading_zero_is_octal_as_in_c():
    assert jt.arange(12).reindex([2], ["i0+010"]).tolist() == [8, 9]
