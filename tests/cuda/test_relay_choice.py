"""When a GPU's kernel is relayed, and which of a library's engines runs it."""

import functools
from unittest import mock

import numpy as np
import pytest
import torch.nn.functional as F

import jtvm as jt
from jtvm.backends.cuda import relay
from jtvm.backends.cuda.gpu import gpu_at
from jtvm.backends.cuda.libraries import MissingError
from jtvm.backends.cuda.relay import engines, racing
from jtvm.errors import ArgumentError, DeviceError
from jtvm.schedules.cuda.relay.tensors import AMPERE
from jtvm.testing import find_log_with_re
from jtvm.tuner import cuda_defaults
from tests.cuda.relaying import check, rounded, running, torch_answers, with_gradients
from tests.kernels import stored, whole_numbers

pytestmark = pytest.mark.usefixtures("on_gpu", "nothing_pending")

NOT_SUPPORTED = 3000


def check_matmul(dtype="float32", **flags):
    a, b = whole_numbers(5, 12, dtype=dtype), whole_numbers(12, 7, dtype=dtype)
    with running(**flags) as relayed:
        np.testing.assert_array_equal((stored(a) @ stored(b)).numpy(), a @ b)
    return relayed


def check_convolution(filters, **flags):
    """Engines are chosen once for a shape, so each test has its own number of filters."""
    arrays = [whole_numbers(2, 3, 6, 6), whole_numbers(filters, 3, 3, 3)]
    with running(**flags) as relayed:
        y = jt.nn.conv2d(*map(stored, arrays)).numpy()
    np.testing.assert_allclose(y, torch_answers(F.conv2d, arrays)[1][0], atol=1e-3)
    return relayed


def warnings_in(relayed):
    return [entry["msg"] for entry in relayed.logs if entry["level"] == "w"]


@pytest.mark.parametrize("flags", [{"enable_tuner": 0}, {"compile_options": {"relay0": 0}}])
def test_generated_kernels_stay_a_choice(flags):
    assert check_matmul(**flags).keys == check_convolution(4, **flags).keys == []


def test_the_tuners_propose_both():
    pattern = r"Run tuner (\w+): confidence\(20\) candidates\((.*)\)"
    assert find_log_with_re(check_matmul().logs, pattern) == [("matmul", "{relay0:[1,0,], }")]
    assert find_log_with_re(check_convolution(4).logs, pattern) == [("conv", "{relay0:[1,0,], }")]


def test_integers_are_generated_and_cannot_be_relayed():
    relayed = check_matmul("int32")
    assert relayed.keys == warnings_in(relayed) == []
    with pytest.raises(ArgumentError, match=r"relay0=1 is impossible here.*not int32"):
        check_matmul("int32", compile_options={"relay0": 1})


@pytest.mark.parametrize("library", ["cublas", "cudnn"])
def test_without_a_library_there_is_one_warning_and_generated_code(library):
    checks = {"cublas": check_matmul, "cudnn": functools.partial(check_convolution, 4)}
    missing = mock.Mock(side_effect=MissingError(f"the library {library} cannot be loaded"))
    needy = checks.pop(library)
    with (
        mock.patch.object(relay, library, missing),
        mock.patch.object(cuda_defaults, "_warned", set()),
    ):
        first, second = needy(), needy()
        (other,) = checks.values()
        assert len(other().keys) == 1
        with pytest.raises(ArgumentError, match=f"relay0=1 is impossible here.*{library}"):
            needy(compile_options={"relay0": 1})
    (warning,) = warnings_in(first)
    assert f"the library {library} cannot be loaded" in warning
    assert first.keys == second.keys == warnings_in(second) == []


def test_a_convolution_with_no_engine_is_generated():
    with mock.patch.object(engines, "MODES", ()):
        assert check_convolution(5).keys == []
        with pytest.raises(ArgumentError, match="cuDNN has no engine"):
            check_convolution(5, compile_options={"relay0": 1})


def test_an_engine_that_fails_to_run_gives_way_to_the_next(stand_in):
    stand_in.fail("cudnnBackendExecute", NOT_SUPPORTED, times=2)
    assert check_convolution(6).names == ["cudnn_conv"]
    stand_in.fail("cudnnBackendExecute", NOT_SUPPORTED)
    with pytest.raises(DeviceError, match=r"cudnnBackendExecute.*NOT_SUPPORTED"):
        check_convolution(6)


def test_an_engine_is_chosen_once_for_a_shape(stand_in):
    check_convolution(7)
    stand_in.forget()
    with mock.patch.object(engines.Search, "plans_of", side_effect=AssertionError):
        check_convolution(7)
    assert len(stand_in.convolutions) == 1


def test_the_fastest_of_several_engines_runs_a_large_convolution(stand_in):
    timed = []

    def last_is_fastest(gpu, plan, pack, seconds=racing._seconds):
        assert np.isfinite(seconds(gpu, plan, pack))
        timed.append(plan)
        return 1 / len(timed)

    with mock.patch.multiple(racing, _FEWEST_PRODUCTS=0, _seconds=last_is_fastest):
        relayed = check_convolution(8)
        count = len(timed)
        check_convolution(8, deterministic=1)
    assert len(timed) == count > 1
    numerics = relay.Numerics(tf32=0, deterministic=0)
    assert racing.chosen_plan(gpu_at(0), *relayed.operations, numerics) is timed[-1]
    assert not any("TENSOR_CORE" in call.notes for call in stand_in.convolutions)


def worst_error(function, in_torch, shapes):
    arrays = [rounded(*shape) for shape in shapes]
    dy, answers = torch_answers(in_torch, arrays)
    pairs = zip(with_gradients(function, arrays, dy), answers, strict=True)
    return max(np.abs(x.numpy() - exact).max() / np.abs(exact).max() for x, exact in pairs)


WIDE = {
    "matmul": (jt.matmul, lambda a, b: a @ b, [(256, 256), (256, 128)]),
    "convolution": (jt.nn.conv2d, F.conv2d, [(4, 64, 12, 12), (64, 64, 3, 3)]),
}


@pytest.mark.parametrize("name", WIDE)
def test_float32_is_tf32_only_under_the_flag(name):
    if gpu_at(0).target.arch < AMPERE:
        pytest.skip("this GPU has no TF32")
    with jt.flag_scope(cuda_allow_tf32=1):
        assert 5e-5 < worst_error(*WIDE[name]) < 5e-3
    assert worst_error(*WIDE[name]) < 2e-5


def test_deterministic_leaves_out_the_engines_that_are_not_repeatable(stand_in):
    def is_repeatable(**flags):
        stand_in.forget()
        check(*WIDE["convolution"], **flags)
        return not any("NONDETERMINISTIC" in call.notes for call in stand_in.convolutions)

    assert not is_repeatable()
    assert is_repeatable(deterministic=1)


def test_cublas_has_a_workspace_and_sums_half_floats_in_float32(stand_in):
    check_matmul("float16")
    (gemm,) = stand_in.gemms
    assert (gemm.compute_type, gemm.math_mode) == ("32F", 16)
    assert gemm.workspace_bytes > 0


def test_a_search_times_the_library_beside_the_generated_kernel(monkeypatch, tmp_path):
    monkeypatch.setenv("JTVM_DB", str(tmp_path / "schedules.db"))
    a, b = whole_numbers(6, 20), whole_numbers(20, 8)
    with jt.log_capture_scope(
        log_silent=1, log_vprefix="jit_searcher=100", jit_search_kernel=1
    ) as logs:
        np.testing.assert_array_equal((stored(a) @ stored(b)).numpy(), a @ b)
    timed = find_log_with_re(logs, r"^Choices.*")
    assert any("relay0:1" in line for line in timed)
    assert any("relay0:1" not in line for line in timed)
