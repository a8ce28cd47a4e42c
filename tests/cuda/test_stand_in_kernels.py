"""The stand-in runs right kernels as CUDA defines them, and shows what is wrong with others."""

import numpy as np
import pytest

from jtvm.backends.cuda import nvrtc
from jtvm.errors import CompileError, DeviceError

BODIES = {
    "count": "x[blockIdx.x * blockDim.x + t] += blockIdx.x * blockDim.x + t;",
    "mirror": "__shared__ int s[64]; s[t] = t; __syncthreads(); x[t] = s[63 - t];",
    "no_barrier": "__shared__ int s[64]; s[t] = t; x[t] = s[63 - t];",
    "warp_barrier": "__shared__ int s[64]; s[t] = t; __syncwarp(); x[t] = s[63 - t];",
    "early_overwrite": """
        __shared__ alignas(16) int s[1];
        if (!t) s[0] = 1;
        __syncthreads();
        x[blockIdx.x * 64 + t] = s[0];
        if (!t) s[0] = 2;""",
    "stale_shared": "__shared__ int s[1]; if (blockIdx.x) s[0] = 5; x[blockIdx.x] = s[0];",
    "shuffles": """
        x[t] = __shfl_xor_sync(~0u, t, 5);
        x[64 + t] = __shfl_down_sync(~0u, double(t), 3, 8);
        x[128 + t] = __shfl_up_sync(~0u, float(t), 2, 16);
        x[192 + t] = __shfl_sync(~0u, (long long)t << 32, 9, 8) >> 32;
        x[256 + t] = __ballot_sync(t & 16 ? 0xffff0000 : 0xffff, t % 3 == 0);""",
    "atomics": "atomicAdd(x, t); atomicMax(x + 1, t); atomicCAS(x + 2, 0, 7);",
    "halves": """
        int n = blockIdx.x * 64 + t;
        x[n] = jt_to_half(__int_as_float(x[n]));
        x[gridDim.x * 64 + n] = __float_as_int(jt_from_half(n));""",
    "some_at_barrier": "if (t < 40) __syncthreads();",
    "some_at_shuffle": "if (t % 32) x[t] = __shfl_xor_sync(~0u, t, 1);",
    "outside_mask": "x[t] = __shfl_xor_sync(0xffff, t, 1);",
    "read_past": "x[0] = x[64 + t];",
    "write_before": "x[t - 1] = 0;",
    "misaligned": "*(uint4*)x = *(uint4*)(x + 2 + 4 * (t % 4));",
    "misaligned_load": "int r[4]; jt_load<4>(r, x + 2); x[t] = r[t % 4];",
    "misaligned_store": "int r[2] = {t, t}; jt_store<2>(r, x + 1);",
    "past_shared": "__shared__ int s[63]; s[t] = t; __syncthreads(); x[t] = s[0];",
}
SOURCE = '#include "jtvm.cuh"\n' + "".join(
    f"""extern "C" __global__ void __launch_bounds__(64) {name}(long long words) {{
        int* x = (int*)__cvta_global_to_generic(words);
        int t = threadIdx.x;
        {body}
    }}\n"""
    for name, body in BODIES.items()
)
T = np.arange(64)


@pytest.fixture
def run(raw):
    module = raw.load(SOURCE)

    def run(name, data=64, grid=1, block=64):
        data = np.zeros(data, "int32") if isinstance(data, int) else data
        address = raw.upload(data)
        raw.launch(module, name, grid, block, address)
        return raw.download(address, data.shape)

    return run


def test_every_thread_runs_once(run, stand_in):
    np.testing.assert_array_equal(run("count", 150, grid=3, block=50), np.arange(150))
    assert stand_in.launches == [("count", 3, 50, 0, False)]


def test_a_missing_barrier_gives_wrong_data(run):
    np.testing.assert_array_equal(run("mirror"), 63 - T)
    assert -1 in run("no_barrier")
    assert -1 in run("warp_barrier")
    assert 2 in run("early_overwrite", 128, grid=2)


def test_no_block_sees_the_shared_memory_of_another(run):
    assert run("stale_shared", 2, grid=2).tolist() == [-1, 5]


def test_shuffles_and_ballots(run):
    votes = (T % 3 == 0) << T % 32
    expected = [
        T ^ 5,
        np.where(T % 8 < 5, T + 3, T),
        np.where(T % 16 >= 2, T - 2, T),
        T // 8 * 8 + 1,
        votes.reshape(4, 16).sum(1).repeat(16).astype("int32"),
    ]
    np.testing.assert_array_equal(run("shuffles", 320).reshape(5, 64), expected)


def test_atomics(run):
    assert run("atomics", 3, grid=2).tolist() == [2 * T.sum(), 63, 7]


def test_half_conversions_are_numpys(run):
    halves = np.arange(1 << 16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        exact = halves.astype("float32")
        ties = (exact.view("int32") + 0x1000 + np.arange(1 << 16) % 3 - 1).astype("int32")
        ties[:1024] = ((np.arange(1024, dtype="float32") + 0.5) * 2**-24).view("int32")
        expected = ties.view("float32").astype("float16")
    narrowed, widened = run("halves", np.stack([ties, ties]), grid=1024)
    np.testing.assert_array_equal(narrowed.astype("uint16").view("float16"), expected)
    np.testing.assert_array_equal(widened.view("float32"), exact)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("some_at_barrier", "not all of its threads reach"),
        ("some_at_shuffle", "not all of its threads reach"),
        ("outside_mask", "not in its own mask"),
        ("read_past", "ILLEGAL_ADDRESS.*thread 63 of block 0 of read_past"),
        ("write_before", "ILLEGAL_ADDRESS.*just outside"),
        ("misaligned", "MISALIGNED_ADDRESS"),
        ("misaligned_load", "MISALIGNED_ADDRESS"),
        ("misaligned_store", "MISALIGNED_ADDRESS"),
        ("past_shared", "outside its array"),
    ],
)
def test_a_fault_is_reported_and_sticks(run, raw, name, message):
    with pytest.raises(DeviceError, match=f"cuStreamSynchronize.*{message}"):
        run(name)
    with pytest.raises(DeviceError, match=message):
        raw.allocate(4)


def test_a_kernel_reaches_neither_the_host_nor_freed_memory(raw, stand_in):
    module, host, freed = raw.load(SOURCE), np.zeros(64, "int32"), raw.allocate(256)
    raw.cuda.cuMemFree_v2(freed)
    for address in (host.ctypes.data, freed):
        raw.launch(module, "count", 1, 64, address)
        with pytest.raises(DeviceError, match="ILLEGAL_ADDRESS"):
            raw.wait()
        stand_in.repair()


@pytest.mark.parametrize(("grid", "block"), [(0, 64), (1 << 31, 64), (1, 0), (1, 65)])
def test_launch_limits(run, grid, block):
    with pytest.raises(DeviceError, match=r"cuLaunchKernel.*INVALID_VALUE"):
        run("count", grid=grid, block=block)


def test_an_image_needs_nvrtc_and_the_right_architecture(raw):
    with pytest.raises(CompileError, match="atomicAdd"):
        nvrtc.compiled("__device__ void f(long long* x) { atomicAdd(x, 1ll); }", 90)
    raw.arch = 80
    with pytest.raises(DeviceError, match="NO_BINARY_FOR_GPU"):
        raw.load("")
