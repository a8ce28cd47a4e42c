// The functions of the back end's ptx.cuh, as the PTX manual defines their instructions.
#define JTVM_PTX_CUH

inline float jt_from_half(unsigned short bits) {
  unsigned sign = unsigned(bits >> 15) << 31, exponent = bits >> 10 & 31, fraction = bits & 1023;
  if (exponent == 31) return __uint_as_float(sign | 0x7f800000 | fraction << 13);
  if (exponent == 0) return __uint_as_float(sign | __float_as_uint(fraction * 0x1p-24f));
  return __uint_as_float(sign | (exponent + 112) << 23 | fraction << 13);
}

inline unsigned short jt_to_half(float x) {
  if (x != x) return 0x7fff;
  unsigned sign = __float_as_uint(x) >> 31 << 15, bits = __float_as_uint(fabsf(x));
  if (fabsf(x) >= 65520) return sign | 0x7c00;
  if (fabsf(x) < 0x1p-14f) return sign | unsigned(rintf(fabsf(x) * 0x1p24f));
  return sign | (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

inline unsigned jt_to_bfloat16(float x) {
  if (x != x) return 0x7fff;
  unsigned kept = __float_as_uint(x) >> 16, dropped = __float_as_uint(x) & 0xffff;
  return kept + (dropped > 0x8000 || (dropped == 0x8000 && kept % 2));
}

inline unsigned jt_to_bfloat16_pair(float upper, float lower) {
  return jt_to_bfloat16(upper) << 16 | jt_to_bfloat16(lower);
}
