// What only inline PTX can say. NVIDIA's own headers for it take ten times as long as a kernel.
#ifndef JTVM_PTX_CUH
#define JTVM_PTX_CUH

__device__ __forceinline__ float jt_from_half(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

__device__ __forceinline__ unsigned short jt_to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

#if __CUDA_ARCH__ >= 800
// The first is in the upper half.
__device__ __forceinline__ unsigned int jt_to_bfloat16_pair(float upper, float lower) {
  unsigned int bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(upper), "f"(lower));
  return bits;
}
#endif

#endif
