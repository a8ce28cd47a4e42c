// All that generated kernels include.
#ifndef JTVM_CUH
#define JTVM_CUH

#include "atomics.cuh"
#include "ptx.cuh"

// The names that TVM's code generator uses.
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t, uchar;
typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint;
typedef unsigned long long uint64_t;
#define CUDART_INF_F __uint_as_float(0x7f800000u)
#define CUDART_NAN_F __uint_as_float(0x7fc00000u)

// It is only stored. Kernels compute in float.
struct half {
  uint16_t bits;
  half() = default;
  __device__ __forceinline__ explicit half(float x) : bits(jt_to_half(x)) {}
  __device__ __forceinline__ explicit operator float() const { return jt_from_half(bits); }
};

// One instruction from sm_80 on, where the CPU's formula takes six.
__device__ __forceinline__ float jt_round_to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  return __uint_as_float(jt_to_bfloat16_pair(x, 0.0f));
#else
  const uint32_t bits = __float_as_uint(x == x ? x : CUDART_NAN_F);
  return __uint_as_float((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
#endif
}

// Tells the compiler that an address is in global memory, which has faster loads.
__device__ __forceinline__ void* jt_global(int64_t address) {
  return __cvta_global_to_generic(address);
}

template <typename T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) jt_vector {
  T lanes[Count];
};

// The element in memory must be at a multiple of `Count`.
template <int Count, typename T>
__device__ __forceinline__ void jt_load(T* registers, const T* memory) {
  const jt_vector<T, Count> vector = *reinterpret_cast<const jt_vector<T, Count>*>(memory);
#pragma unroll
  for (int n = 0; n < Count; ++n) registers[n] = vector.lanes[n];
}

// NVRTC splits a store to shared memory into elements, unless its place is counted in vectors.
template <int Count, typename T>
__device__ __forceinline__ void jt_store(const T* registers, T* memory, int vectors = 0) {
  jt_vector<T, Count> vector;
#pragma unroll
  for (int n = 0; n < Count; ++n) vector.lanes[n] = registers[n];
  reinterpret_cast<jt_vector<T, Count>*>(memory)[vectors] = vector;
}

// A thread can leave the loop early, which the CPU's vectors cannot. A negative power truncates.
template <typename T>
__device__ __forceinline__ T jt_power(T base, T exponent) {
  if (exponent < T(0) && base != T(1) && base != T(-1)) return T(0);
  uint64_t result = 1, square = base;
  for (uint64_t bits = exponent; bits; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return T(result);
}

// The whole warp must call it. Narrow integers travel as int.
template <typename T>
__device__ __forceinline__ T jt_shuffle_xor(T x, int distance) {
  return T(__shfl_xor_sync(0xffffffffu, +x, distance));
}

#endif
