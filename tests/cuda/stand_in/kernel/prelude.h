// CUDA's language for g++. It stands before each kernel's source.
#include "machine.h"
#include "maths.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
// g++ does not take the keyword after `static`.
#define alignas(bytes) __align__(bytes)

#define threadIdx (stand_in_exports.machine->thread)
#define blockIdx (stand_in_exports.machine->block)
#define blockDim (stand_in_exports.machine->threads)
#define gridDim (stand_in_exports.machine->blocks)

typedef decltype(sizeof(0)) size_t;
constexpr int warpSize = 32;

#define STAND_IN_VECTORS(name, T)                                      \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; };                 \
  struct __align__(4 * sizeof(T)) name##4 { T x, y, z, w; };           \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }           \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STAND_IN_VECTORS(uint, unsigned)
STAND_IN_VECTORS(int, int)
STAND_IN_VECTORS(float, float)

// The host's own memory is out of a GPU's reach, so its addresses become ones that fault.
inline void* __cvta_global_to_generic(size_t address) {
  const stand_in::Machine& machine = *stand_in_exports.machine;
  bool is_reachable = address - machine.first_address < machine.addresses;
  return (void*)(is_reachable || !address ? address : machine.first_address);
}

inline void __syncthreads() { stand_in_exports.machine->barrier(); }
inline void __threadfence() {}

inline void __syncwarp(unsigned mask = ~0u) {
  stand_in_exports.machine->meet(stand_in::Meeting::sync, mask, 0, 0);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return stand_in_exports.machine->meet(stand_in::Meeting::ballot, mask, vote != 0, 0);
}

namespace stand_in {

inline int lane() { return threadIdx.x % warpSize; }
inline int first_lane(int width) { return lane() & -width; }

// A source outside the caller's `width` lanes gives the caller its own value.
inline int within(int source, int width) {
  return (source & -width) == first_lane(width) ? source : lane();
}

template <class T>
T shuffled(unsigned mask, T value, int source) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = stand_in_exports.machine->meet(Meeting::shuffle, mask, bits, source);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T replaced(T* place, T value) {
  T old = *place;
  *place = value;
  return old;
}

}  // namespace stand_in

// NVRTC has already refused the types that CUDA lacks.
template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return stand_in::shuffled(mask, value, stand_in::first_lane(width) + (source & (width - 1)));
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize) {
  return stand_in::shuffled(mask, value, stand_in::within(stand_in::lane() - delta, width));
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize) {
  return stand_in::shuffled(mask, value, stand_in::within(stand_in::lane() + delta, width));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
  int source = stand_in::lane() ^ (bits & (warpSize - 1));
  bool is_later = source >= stand_in::first_lane(width) + width;
  return stand_in::shuffled(mask, value, is_later ? stand_in::lane() : source);
}

#define STAND_IN_ATOMIC(name, result)       \
  template <class T, class U>               \
  T name(T* place, U operand) {             \
    T old = *place, value = operand;        \
    *place = result;                        \
    return old;                             \
  }
STAND_IN_ATOMIC(atomicAdd, old + value)
STAND_IN_ATOMIC(atomicSub, old - value)
STAND_IN_ATOMIC(atomicMax, old > value ? old : value)
STAND_IN_ATOMIC(atomicMin, old < value ? old : value)
STAND_IN_ATOMIC(atomicAnd, old & value)
STAND_IN_ATOMIC(atomicOr, old | value)
STAND_IN_ATOMIC(atomicXor, old ^ value)
STAND_IN_ATOMIC(atomicExch, value)

template <class T, class U, class V>
T atomicCAS(T* place, U expected, V value) {
  return *place == T(expected) ? stand_in::replaced(place, T(value)) : *place;
}

template <class T>
T __ldg(const T* place) {
  return *place;
}

#include "ptx.h"
