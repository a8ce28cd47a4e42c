"""cuBLAS's batched product in NumPy, from the raw arguments. Its matrices are column-major."""

import ctypes
import dataclasses
from ctypes import POINTER, c_double, c_float, c_int, c_int64, c_size_t, c_void_p

import ml_dtypes
import numpy as np

from tests.cuda.stand_in import vendor
from tests.cuda.stand_in.control import stand_in
from tests.cuda.stand_in.vendor import DeviceArray, exported, require

_HEADER = "cublas_api.h"
_DTYPES = {"16F": np.float16, "16BF": ml_dtypes.bfloat16, "32F": np.float32, "64F": np.float64}
_MIXED = {("16F", "16F"), ("16BF", "16BF"), ("16F", "32F"), ("16BF", "32F"), ("32F", "32F")}
# For each compute type, the types that A and B, and C may have.
_COMBINATIONS = {
    "32F": _MIXED,
    "32F_PEDANTIC": _MIXED,
    "32F_FAST_TF32": {("32F", "32F")},
    "64F": {("64F", "64F")},
    "64F_PEDANTIC": {("64F", "64F")},
}
_MATRIX = (c_void_p, c_int, c_int64, c_int64)


@dataclasses.dataclass
class Handle(vendor.Handle):
    math_mode: int = 0
    workspace: DeviceArray | None = None


@dataclasses.dataclass(frozen=True)
class Gemm:
    """c = alpha * a @ b + beta * c, of shapes [batch, m, k], [batch, k, n] and [batch, m, n]."""

    a: DeviceArray
    b: DeviceArray
    c: DeviceArray
    transposes: str
    alpha: float
    beta: float
    compute_type: str
    uses_tf32: bool
    math_mode: int
    workspace_bytes: int

    def run(self):
        dtype = "float64" if self.compute_type.startswith("64F") else "float32"
        if self.alpha and self.a.shape[2]:
            product = self.a.read(dtype, self.uses_tf32) @ self.b.read(dtype, self.uses_tf32)
        else:
            product = np.zeros(self.c.shape, dtype)
        self.c.blend(self.alpha, product, self.beta)


def _matrices(device, name, arguments, operation, shape):
    address, kind, leading, stride = arguments
    _, rows, columns = shape
    stored_rows, strides = (rows, (1, leading)) if operation == "N" else (columns, (leading, 1))
    reason = f"ld{name} is {leading}, and the matrix is stored with {stored_rows} rows"
    require(leading >= max(1, stored_rows), "INVALID_VALUE", reason)
    require(stride >= 0, "NOT_SUPPORTED", f"the stride of {name} is negative")
    dtype = np.dtype(_DTYPES[_type_name(kind)])
    matrices = DeviceArray(device, address or 0, dtype, shape, (stride, *strides))
    if all(shape):
        matrices.check(name.upper(), dtype.itemsize)
    return matrices


def _type_name(kind):
    return vendor.names("library_types.h", "CUDA_R_").get(kind)


class Cublas(vendor.Vendor):
    def __init__(self, real):
        borrowed = ("cublasGetProperty", "cublasGetStatusName")
        super().__init__(real, borrowed, vendor.enumerators(_HEADER, "CUBLAS_STATUS_"))
        # It says which rule the last failing call broke.
        self.cublasGetStatusString = ctypes.CFUNCTYPE(c_void_p, c_int)(
            lambda _: ctypes.addressof(getattr(self.last, "reason", self._no_reason))
        )
        self._no_reason = ctypes.create_string_buffer(1)

    @exported(POINTER(c_void_p))
    def cublasCreate_v2(self, result):
        self.create(result, Handle)

    @exported(c_void_p, c_void_p)
    def cublasSetStream_v2(self, address, stream):
        """As documented, this also forgets the workspace."""
        handle = self.handle(address)
        handle.set_stream(stream)
        handle.workspace = None

    @exported(c_void_p, c_void_p, c_size_t)
    def cublasSetWorkspace_v2(self, address, workspace, size):
        handle = self.handle(address)
        require((workspace or 0) % 256 == 0, "INVALID_VALUE", "a workspace is aligned to 256 bytes")
        handle.workspace = vendor.workspace_at(handle.device, workspace, size)

    @exported(c_void_p, c_int)
    def cublasSetMathMode(self, address, mode):
        modes = vendor.enumerators(_HEADER, "CUBLAS_")
        known = [modes[f"{name}_MATH"] for name in ("DEFAULT", "PEDANTIC", "TF32_TENSOR_OP")]
        plain = mode & ~modes["MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"]
        require(plain in known, "INVALID_VALUE", f"the stand-in has no math mode {mode}")
        self.handle(address).math_mode = mode

    @exported(
        *(c_void_p, c_int, c_int, c_int64, c_int64, c_int64),
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int64, c_int, c_int),
    )
    def cublasGemmStridedBatchedEx_64(self, address, op_a, op_b, m, n, k, alpha, *rest):
        a, b, beta, c = rest[:4], rest[4:8], rest[8], rest[9:13]
        batch, compute, algorithm = rest[13:]
        handle, constants = self.handle(address), vendor.enumerators(_HEADER, "CUBLAS_")
        operations = {constants[f"OP_{name}"]: name for name in "NTC"}
        require({op_a, op_b} <= operations.keys(), "INVALID_VALUE", "an unknown operation")
        require(min(m, n, k, batch) >= 0, "INVALID_VALUE", "a negative size")
        require(alpha and beta, "INVALID_VALUE", "alpha or beta is null")
        is_default = algorithm in (constants["GEMM_DEFAULT"], constants["GEMM_DEFAULT_TENSOR_OP"])
        require(is_default, "NOT_SUPPORTED", f"the stand-in has no algorithm {algorithm}")
        compute = vendor.names(_HEADER, "CUBLAS_COMPUTE_").get(compute)
        types = [_type_name(matrix[1]) for matrix in (a, b, c)]
        is_listed = types[0] == types[1] and tuple(types[1:]) in _COMBINATIONS.get(compute, ())
        require(is_listed, "NOT_SUPPORTED", f"types {types} with the compute type {compute}")

        a = _matrices(handle.device, "a", a, operations[op_a], (batch, m, k))
        b = _matrices(handle.device, "b", b, operations[op_b], (batch, k, n))
        c = _matrices(handle.device, "c", c, "N", (batch, m, n))
        if not all(c.shape):
            return
        if handle.workspace:
            handle.workspace.check("the workspace", 256)
        scalar = c_double if compute.startswith("64F") else c_float
        is_mode_tf32 = handle.math_mode % 16 == constants["TF32_TENSOR_OP_MATH"]
        allows_tf32 = compute == "32F_FAST_TF32" or (compute == "32F" and is_mode_tf32)
        gemm = Gemm(
            *(a, b, c),
            transposes=operations[op_a] + operations[op_b],
            alpha=scalar.from_address(alpha).value,
            beta=scalar.from_address(beta).value,
            compute_type=compute,
            uses_tf32=allows_tf32 and types[0] == "32F",
            math_mode=handle.math_mode,
            workspace_bytes=handle.workspace.shape[0] if handle.workspace else 0,
        )
        handle.enqueue(gemm, (a, b) if k else (), c, handle.workspace)
        stand_in.gemms.append(gemm)
