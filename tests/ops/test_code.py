import shutil

import numpy as np
import pytest

import jtvm as jt
from jtvm.errors import ArgumentError, CompileError, CustomOpError, DTypeError
from jtvm.runtime.cache_upkeep import cache_usage
from jtvm.runtime.cpp import function

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
EACH = "for (int i = 0; i < in0_shape0; i++) "


@needs_compiler
def test_values_and_the_gradient_of_each_input():
    a, b = jt.array([1.0, 2.0]), jt.array([3.0, 5.0])
    gradients = [EACH + "@out(i) = @dout(i) * @in1(i);", EACH + "@out(i) = @dout(i) * @pout(i);"]
    y = jt.code(a.shape, a.dtype, [a, b], EACH + "@out(i) = @in0(i) * @in1(i);", gradients)
    assert y.tolist() == [3, 10]
    assert [g.tolist() for g in jt.grad(y * 2, [a, b])] == [[6, 10], [6, 20]]


@needs_compiler
def test_several_outputs_aliases_and_nested_macros():
    x, rows = np.arange(6, dtype="float32").reshape(2, 3), jt.array([1, 0])
    picked, total = jt.code(
        [(2, 2), (1,)],
        ["float64", "int64"],
        [jt.array(x).t(), rows],
        cpu_header="#include <vector>\n@alias(x, in0)\nstatic int twice(int n) { return 2 * n; }",
        cpu_src="""
            @PRECALC @alias(rows, in1)  // a comment's @nothing(
            std::vector<x_type> unused{1, 2};
            for (index_t i = 0; i < rows_shape0; i++)
                for (int j = 0; j < x_shape1; j++) {
                    @out0(i, j) = @x(twice(@rows(i)), std::min(j, x_shape1));
                    out1_p[0] += sizeof(")");
                }""",
    )
    assert (picked.tolist(), total.item()) == (x.T[[2, 0]].tolist(), 8)


@needs_compiler
def test_errors_of_the_compiler_and_of_the_code():
    with pytest.raises(CompileError, match=r"source:2.*undeclared_name"):
        jt.code([1], "float32", cpu_src="\n@out(0) = undeclared_name;")
    y = jt.code([1], "float32", cpu_src='throw std::runtime_error("too large");')
    with pytest.raises(CustomOpError, match="too large"):
        y.sync()


@needs_compiler
def test_the_cache_serves_without_a_compiler_unless_it_is_damaged(tmp_path, monkeypatch):
    def run():
        function._function.cache_clear()
        return jt.code([1], "int32", cpu_src="@out(0) = 3;").item()

    with jt.flag_scope(cache_path=str(tmp_path)):
        assert (run(), cache_usage().files) == (3, 1)
        monkeypatch.setenv("CXX", "no-such-compiler")
        assert run() == 3
        (file,) = (tmp_path / "kernels").glob("[0-9a-f]*")
        start = file.read_bytes()[:2000]
        file.unlink()
        file.write_bytes(start)
        with pytest.raises(CompileError, match=r"needs a C\+\+ compiler"):
            run()


@needs_compiler
def test_a_library_counts_towards_the_limit_and_outlives_its_entry(tmp_path):
    with jt.flag_scope(cache_path=tmp_path, cache_size_limit=1000):
        assert jt.code([1], "int32", cpu_src="@out(0) = 29;").item() == 29
        assert (cache_usage().files, cache_usage().path.is_dir()) == (0, True)


@pytest.mark.parametrize(
    ("dtype", "sources", "error", "words"),
    [
        ("float32", {"cpu_src": "@in0(0) = 1;"}, CompileError, "@in0 is unknown"),
        ("float32", {"cpu_src": "@out(0, 0) = 1;"}, CompileError, "takes 1 indices, not 2"),
        ("float16", {"cpu_src": "@out(0) = 1;"}, DTypeError, "no float16"),
        ("float32", {"cuda_src": "@out(0) = 1;"}, ArgumentError, "needs cpu_src"),
        ("float32", {"cpu_src": 1}, DTypeError, "string"),
    ],
)
def test_bad_arguments(dtype, sources, error, words):
    with pytest.raises(error, match=words):
        jt.code([1], dtype, **sources)
