"""The fuzzer changes the process that it runs in, so these tests start it as a command."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest

import jtvm as jt
from jtvm import distributions, gradfunctional, linalg, loss3d, nn, sparse
from scripts.fuzz import planted
from scripts.fuzz.catalog import ENTRIES

MODULES = {"jt": jt} | {
    module.__name__.removeprefix("jtvm."): module
    for module in (nn, linalg, distributions, gradfunctional, loss3d, sparse)
}
# The modules whose functions compute no Var.
NO_OPERATORS = re.compile(
    r"jtvm(\.(graph|log|runtime|serialization|replay|optim)\b.*|\.nn\.(factories|parameters)"
    r"|\.ops\.(core|facts|generators|syncing|step|gradients|gradient_hooks|dlpack))?"
)
LEFT_OUT = {
    # They need a C++ compiler, a GPU, a file or PyTorch's own tensors.
    *["code", "compile_custom_op", "cuda", "save_image", "from_torch"],
    # They give no Var.
    *["is_contiguous", "is_var", "get_seed", "set_seed", "set_global_seed"],
}


def fuzz(*options, folder=planted.REPOSITORY):
    command = [sys.executable, "-m", "scripts.fuzz", "--jobs=1", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_every_public_operator_can_be_drawn():
    names = [entry.name.split(".") for entry in ENTRIES] + [("jt", name) for name in LEFT_OUT]
    # PyTorch has no answer for its approximate matching.
    names.append(("loss3d", "earth_mover_distance"))
    known = {getattr(MODULES[module], name) for module, name in names if module in MODULES}
    public = [getattr(module, name) for module in MODULES.values() for name in module.__all__]
    missing = {
        function.__name__
        for function in filter(inspect.isfunction, public)
        if function not in known and not NO_OPERATORS.fullmatch(function.__module__)
    }
    assert not missing


@pytest.mark.parametrize("first", [0, 8])
def test_a_slice_of_the_programs_agrees_with_pytorch(first):
    run = fuzz(f"--first={first}", "--count=8", "--shrink-seconds=30")
    assert run.returncode == 0, run.stdout + run.stderr
    assert "8 of 8 programs passed" in run.stdout
    assert re.search(r"^templates: .*rows \d", run.stdout, re.MULTILINE)


def test_the_corners_of_a_power_agree_with_pytorch():
    first = next(n for n, entry in enumerate(ENTRIES) if entry.name == "jt.pow")
    seeds = [str(first + n * len(ENTRIES)) for n in range(4)]
    run = fuzz("--corners", "--show", "--quiet", "--seeds", *seeds)
    assert run.returncode == 0, run.stdout + run.stderr
    assert max(program.count("jt.grad(") for program in run.stdout.split("# seed")) == 2


def test_a_planted_fault_is_found_and_shrunk(tmp_path):
    fault = planted.Fault(
        "schedules/cpu/elementwise.py", "stop - rest), 1)", "stop - rest + 1), 1)"
    )
    planted.plant(fault, tmp_path)
    run = fuzz("--count=20", "--quiet", folder=tmp_path)
    assert run.returncode == 1, run.stderr
    assert "FAILED: between guard pages, crash: SIGSEGV" in run.stdout
    assert len(re.findall(r"^    v\d", run.stdout, re.MULTILINE)) <= 4


def test_a_hang_is_reported_but_not_for_time_that_is_left_out(run_python):
    printed = run_python(
        """
        import time
        from scripts.fuzz.isolation import DiedError, isolated, untimed

        def hang():
            with untimed():
                time.sleep(1.2)
            print("compared", flush=True)
            time.sleep(60)

        try:
            isolated(hang, seconds=1)
        except DiedError as error:
            print(error)
        """
    ).stdout
    assert printed.splitlines() == ["compared", "hang: no end after 1 s"]


def test_the_comparison_refuses_wrong_small_values_and_indices(run_python):
    printed = run_python(
        """
        import numpy as np
        from jtvm.ir.dtypes import NUMPY
        from scripts.fuzz import comparing, oracle
        from scripts.fuzz.program import Program, Result, Statement, input_statement

        def passes(dtype, answer, result_dtype, spoil):
            source = input_statement(Result("v1", dtype, f"data({dtype!r}, [8, 4097], 0)"))
            call = Statement("op", "", answer, (Result("v2", result_dtype),), "op", "all")
            program = Program(0, (source, call), ("v2",))
            wanted = oracle.expected(program)
            found = [spoil(want.values).astype(NUMPY[result_dtype]) for want in wanted]
            return comparing.compare(program, wanted, found).fault is None

        for dtype, answer, result_dtype, spoil in [
            ("bfloat16", "v1.softmax(1)", "bfloat16", lambda x: x * 0.5),
            ("float16", "v1.softmax(1)", "float16", lambda x: x * 0.9),
            ("float32", "v1.softmax(1)", "float32", lambda x: x * 1.01),
            ("bfloat16", "v1.exp().argmax(1)", "int32", lambda x: x - 99_999),
        ]:
            print([passes(dtype, answer, result_dtype, change) for change in (np.copy, spoil)])
        """
    ).stdout
    assert printed.splitlines() == ["[True, False]"] * 4


def test_the_comparison_accepts_any_of_many_tied_values_and_no_other(run_python):
    printed = run_python(
        """
        import numpy as np
        from scripts.fuzz import comparing, oracle
        from scripts.fuzz.program import Program, Result, Statement, input_statement

        # Row by row, the place of the largest among 32 ones and 8 zeros.
        source = input_statement(Result("v1", "float32", "data('float32', [32, 40], 0, 1, 1)"))
        answer = "nn.one_hot((v1 * (torch.arange(40) < 32)).argmax(1), 40).double()"
        call = Statement("op", "", answer, (Result("v2", "float32"),), "op", "all")
        program = Program(0, (source, call), ("v2",))
        wanted = oracle.expected(program)
        for shift in (0, 1):
            found = [np.eye(32, 40, shift, "float32")] * len(wanted)
            print(comparing.compare(program, wanted, found).fault is None)
        """
    ).stdout
    assert printed.split() == ["True", "False"]


def test_the_comparison_takes_zero_for_a_tiny_computed_value_and_no_other(run_python):
    printed = run_python(
        """
        import numpy as np
        from scripts.fuzz import comparing, oracle
        from scripts.fuzz.program import Program, Result, Statement, input_statement

        for size, tested in [(1e-9, "v2"), (1e-4, "v2"), (1e-9, "v1")]:
            data = f"data('float32', [8], 0, {size}, {2 * size})"
            source = input_statement(Result("v1", "float32", data))
            tanh = Statement("op", "", "v1.tanh()", (Result("v2", "float32"),), "op", "all")
            test = Statement("op", "", f"{tested}.all()", (Result("v3", "bool"),), "op")
            program = Program(0, (source, tanh, test), ("v3",))
            wanted = oracle.expected(program)
            found = [np.array([False])] * len(wanted)
            print(comparing.compare(program, wanted, found).fault is None)
        """
    ).stdout
    assert printed.split() == ["True", "False", "False"]


def test_tiny_operands_of_a_root_do_not_spoil_every_noisy_run(run_python):
    printed = run_python(
        """
        import numpy as np
        from scripts.fuzz import comparing, oracle
        from scripts.fuzz.program import Program, Result, Statement, input_statement

        def statement(name, answer, dtype):
            return Statement("op", "", answer, (Result(name, dtype),), "op", "all")

        # The roots are 2, on an edge of the cast, then 2.5, and then so small as to turn NaN.
        source = input_statement(Result("v1", "float32", "data('float32', [64], 0, 1, 1)"))
        squares = statement("v2", "v1 * torch.tensor([4, 6.25] + [1e-12] * 62)", "float32")
        statements = source, squares, statement("v3", "v2.sqrt()", "int32")
        program = Program(0, statements, ("v3",))
        wanted = oracle.expected(program)
        for first_two in ([1, 2], [2, 1]):
            found = [np.array(first_two + [0] * 62, "int32")] * len(wanted)
            print(comparing.compare(program, wanted, found).fault is None)
        """
    ).stdout
    assert printed.split() == ["True", "False"]


def test_the_comparison_accepts_what_cancels_in_a_gradient_and_no_more(run_python):
    printed = run_python(
        """
        import numpy as np
        import torch
        from scripts.fuzz import comparing, inputs, oracle
        from scripts.fuzz.program import Program, Result, Statement, input_statement

        def statement(name, answer, rounds):
            return Statement("op", "", answer, (Result(name, "float32"),), "op", rounds)

        factors = "float32", [64, 3], 0, 0.001, 0.01
        source = input_statement(Result("v1", "float32", f"data{factors}"))
        for answer, order in [("v1 / v1", 1), ("divided_out(v1).cumprod(1)", 2)]:
            x = torch.from_numpy(inputs.values(*factors)).requires_grad_()
            in_float32 = eval(answer, {"v1": x, "divided_out": lambda x: x})
            statements = [source, statement("v2", answer, "all")]
            for n in range(2, 2 + order):
                (in_float32,) = torch.autograd.grad(in_float32.sum() * 0.7, x, create_graph=True)
                gradient = f"ref.gradients(v{n} * 0.7, [v1])"
                statements.append(statement(f"v{n + 1}", gradient, "results"))
            program = Program(0, tuple(statements), (f"v{2 + order}",))
            wanted = oracle.expected(program)
            for error in (0, 0.01):
                found = [in_float32.detach().numpy() + np.float32(error)] * len(wanted)
                print(comparing.compare(program, wanted, found).fault is None)
        """
    ).stdout
    assert printed.split() == ["True", "False"] * 2


def test_the_comparison_accepts_the_slopes_of_saturated_functions_and_no_more(run_python):
    printed = run_python(
        """
        import numpy as np
        import torch
        from scripts.fuzz import comparing, inputs, oracle
        from scripts.fuzz.program import Program, Result, Statement, input_statement

        def statement(name, answer, rounds):
            return Statement("op", "", answer, (Result(name, "float32"),), "op", rounds)

        large = "float32", [64, 3], 0, 6, 8
        source = input_statement(Result("v1", "float32", f"data{large}"))
        gradient = statement("v3", "ref.gradients(v2 * 7777.7, [v1])", "results")
        # The transposes hide the operand, as the products of a recurrent layer do.
        for answer in ["v1.T.tanh()", "nn.softmax(v1.T * 9, 0)", "(v1.T * 9).log_softmax(0).exp()"]:
            x = torch.from_numpy(inputs.values(*large)).requires_grad_()
            y = eval(answer, {"v1": x, "nn": torch.nn.functional})
            (in_float32,) = torch.autograd.grad(y.sum() * 7777.7, x)
            program = Program(0, (source, statement("v2", answer, "all"), gradient), ("v3",))
            wanted = oracle.expected(program)
            for error in (0, 1):
                found = [in_float32.numpy() + np.float32(error)] * len(wanted)
                print(comparing.compare(program, wanted, found).fault is None)
        """
    ).stdout
    assert printed.split() == ["True", "False"] * 3


def test_state_stays_a_scalar_once_a_dtype_depends_on_it(run_python):
    printed = run_python(
        """
        from scripts.fuzz import oracle
        from scripts.fuzz.drafting import Call, Draft

        oracle.prepare()
        for dtype in ("uint32", "int32"):
            draft = Draft([2, 2], False, 100)
            state = draft.add_input("uint32", "data('uint32', [1], 0, 0, 9)", "state")
            x = draft.add_input(dtype, f"data({dtype!r}, [3], 0, 0, 9)", "input")
            draft.add("jt.add", Call(f"{x} + {state}"))
            try:
                draft.add("jt.add_", Call(f"{state}.add_(1)", f"{state} + 1", changes=[state]))
                print("taken")
            except oracle.UnsuitableError as error:
                print(error)
        """
    ).stdout
    assert printed.splitlines() == ["taken", "the next round would have other dtypes"]


@pytest.mark.parametrize("fault", planted.FAULTS.values(), ids=planted.FAULTS)
def test_each_fault_still_has_its_place(fault):
    assert (planted.REPOSITORY / fault.path).read_text().count(fault.right) == 1


def test_the_plain_loop_nest_reads_no_padding(run_python):
    printed = run_python(
        """
        import numpy as np
        import jtvm as jt
        from scripts.fuzz import guards

        jt.flags.enable_tuner = 0
        for side in guards.SIDES:
            guards.guard(side)
            x = jt.array(np.arange(5, dtype="float32"))
            print(x.reindex([9], ["i0-2"], overflow_value=7).sum().item())
        """
    ).stdout
    assert (
        list(map(float, printed.split())) == [np.pad(np.arange(5), 2, constant_values=7).sum()] * 2
    )
