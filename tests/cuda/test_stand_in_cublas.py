"""The stand-in for cuBLAS reads its arguments as the manual says, and refuses what that forbids."""

import ctypes
from ctypes import c_double, c_float, c_void_p

import ml_dtypes
import numpy as np
import pytest

from jtvm.backends.cuda.libraries import result_of
from jtvm.backends.cuda.relay import cublas_api as api
from jtvm.errors import DeviceError
from tests.cuda.stand_in.raw import RawGpu

M, N, K, BATCH, LD = 3, 4, 5, 2, 7
TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}


class Product:
    """Each matrix lies in 7 x 7 elements, and its batch in twice that."""

    def __init__(self, raw, dtype="float32"):
        self.raw, self.cublas = raw, api.cublas()
        self.handle = result_of(self.cublas.cublasCreate_v2, c_void_p)
        self.cublas.cublasSetStream_v2(self.handle, raw.stream)
        self.data = np.random.default_rng(0).normal(size=(3, BATCH * LD * LD)).astype(dtype)
        self.a, self.b, self.c = map(raw.upload, self.data)

    def queue(self, **changes):
        kind = TYPES[self.data.dtype.name]
        is_double = kind == api.CUDA_R_64F
        arguments = {"op_a": 0, "op_b": 0, "m": M, "n": N, "k": K, "alpha": 1}
        arguments |= {"a": self.a, "type_a": kind, "lda": LD, "stride_a": LD * LD}
        arguments |= {"b": self.b, "type_b": kind, "ldb": LD, "stride_b": LD * LD, "beta": 0}
        arguments |= {"c": self.c, "type_c": kind, "ldc": LD, "stride_c": LD * LD, "batch": BATCH}
        arguments |= {"compute": api.CUBLAS_COMPUTE_64F if is_double else api.CUBLAS_COMPUTE_32F}
        arguments |= {"algorithm": -1} | changes
        for name in ("alpha", "beta"):
            arguments[name] = ctypes.byref((c_double if is_double else c_float)(arguments[name]))
        self.cublas.cublasGemmStridedBatchedEx_64(self.handle, *arguments.values())

    def result(self):
        return self.raw.download(self.c, self.data[2].shape, self.data.dtype).astype("float64")

    def expected(self, op_a=0, op_b=0, alpha=1, beta=0):
        a, b, c = self.data.astype("float64")
        for batch, i, j in np.ndindex(BATCH, M, N):
            start, total = batch * LD * LD, 0
            for k in range(K):
                left = a[start + (k + i * LD if op_a else i + k * LD)]
                total += left * b[start + (j + k * LD if op_b else k + j * LD)]
            c[start + i + j * LD] = alpha * total + beta * c[start + i + j * LD]
        return c


@pytest.mark.parametrize(
    ("dtype", "op_a", "op_b", "tolerance"),
    [
        ("float32", 0, 0, 1e-5),
        ("float64", 1, 0, 1e-13),
        ("float16", 0, 1, 2e-3),
        (ml_dtypes.bfloat16, 1, 1, 2e-2),
    ],
)
def test_a_product_is_column_major(raw, stand_in, dtype, op_a, op_b, tolerance):
    product, arguments = Product(raw, dtype), {"op_a": op_a, "op_b": op_b, "alpha": 2, "beta": -1}
    product.queue(**arguments)
    assert stand_in.queued == 4
    np.testing.assert_allclose(
        product.result(), product.expected(**arguments), tolerance, tolerance
    )
    assert [gemm.transposes for gemm in stand_in.gemms] == ["NT"[op_a] + "NT"[op_b]]


def test_tf32_shows_in_the_result(raw):
    product = Product(raw)
    product.queue(compute=api.CUBLAS_COMPUTE_32F_FAST_TF32)
    assert 1e-4 < abs(product.result() - product.expected()).max() < 1e-2


def test_a_graph_keeps_the_scalars_of_its_capture(raw):
    product = Product(raw)
    graph = raw.captured(lambda: product.queue(beta=1))
    for _ in range(3):
        raw.cuda.cuGraphLaunch(graph, raw.stream)
    np.testing.assert_allclose(product.result(), product.expected(alpha=3, beta=1), atol=1e-5)


def test_the_workspace_is_spoilt_until_a_stream_is_set(raw, stand_in):
    product, workspace = Product(raw), raw.upload(np.zeros(64, "int32"))
    product.cublas.cublasSetWorkspace_v2(product.handle, workspace, 256)
    product.queue()
    assert set(raw.download(workspace, 64)) == {-1}
    product.cublas.cublasSetStream_v2(product.handle, raw.stream)
    product.queue()
    assert [gemm.workspace_bytes for gemm in stand_in.gemms] == [256, 0]


def test_what_the_manual_forbids_is_refused(raw, stand_in):
    product = Product(raw)
    for changes, message in [
        ({"lda": M - 1}, "INVALID_VALUE, lda is 2"),
        ({"op_a": 1, "lda": K - 1}, "INVALID_VALUE, lda is 4"),
        ({"op_b": 1, "ldb": N - 1}, "INVALID_VALUE, ldb is 3"),
        ({"ldc": M - 1}, "INVALID_VALUE, ldc is 2"),
        ({"type_a": api.CUDA_R_16F}, "NOT_SUPPORTED"),
        ({"compute": api.CUBLAS_COMPUTE_64F}, "NOT_SUPPORTED"),
        ({"a": product.a + 2}, "A is not aligned"),
        ({"b": product.data.ctypes.data}, "B: .* not within an allocation"),
        ({"batch": BATCH + 1}, "not within an allocation"),
        ({"stride_c": 1}, "overlaps"),
        ({"c": product.a}, "overlaps"),
    ]:
        with pytest.raises(DeviceError, match=message):
            product.queue(**changes)
    with RawGpu(1).current(), pytest.raises(DeviceError, match="device is not current"):
        product.queue()
    with pytest.raises(DeviceError, match="aligned to 256"):
        product.cublas.cublasSetWorkspace_v2(product.handle, product.a + 16, 16)
    stand_in.fail("cublasGemmStridedBatchedEx_64", 14)
    with pytest.raises(DeviceError, match="INTERNAL_ERROR"):
        product.queue()
    assert not stand_in.gemms
