// CUDA's functions of numbers. Those of C are the host's, whose last bits may differ.
#pragma once

#define STAND_IN_UNARY(name)           \
  extern "C" float name##f(float);     \
  extern "C" double name(double);
#define STAND_IN_BINARY(name)                 \
  extern "C" float name##f(float, float);     \
  extern "C" double name(double, double);

STAND_IN_UNARY(sqrt) STAND_IN_UNARY(cbrt) STAND_IN_UNARY(fabs)
STAND_IN_UNARY(floor) STAND_IN_UNARY(ceil) STAND_IN_UNARY(trunc)
STAND_IN_UNARY(round) STAND_IN_UNARY(rint) STAND_IN_UNARY(nearbyint)
STAND_IN_UNARY(exp) STAND_IN_UNARY(exp2) STAND_IN_UNARY(exp10) STAND_IN_UNARY(expm1)
STAND_IN_UNARY(log) STAND_IN_UNARY(log2) STAND_IN_UNARY(log10) STAND_IN_UNARY(log1p)
STAND_IN_UNARY(sin) STAND_IN_UNARY(cos) STAND_IN_UNARY(tan)
STAND_IN_UNARY(asin) STAND_IN_UNARY(acos) STAND_IN_UNARY(atan)
STAND_IN_UNARY(sinh) STAND_IN_UNARY(cosh) STAND_IN_UNARY(tanh)
STAND_IN_UNARY(asinh) STAND_IN_UNARY(acosh) STAND_IN_UNARY(atanh)
STAND_IN_UNARY(erf) STAND_IN_UNARY(erfc) STAND_IN_UNARY(lgamma) STAND_IN_UNARY(tgamma)
STAND_IN_BINARY(pow) STAND_IN_BINARY(fmod) STAND_IN_BINARY(remainder) STAND_IN_BINARY(atan2)
STAND_IN_BINARY(fmin) STAND_IN_BINARY(fmax) STAND_IN_BINARY(copysign) STAND_IN_BINARY(hypot)
STAND_IN_BINARY(nextafter)

extern "C" float fmaf(float, float, float), ldexpf(float, int);
extern "C" double fma(double, double, double), ldexp(double, int);

inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
template <class T> auto abs(T x) { return x <= 0 ? 0 - x : +x; }

// Of a number and a NaN, both give the number.
template <class T, class U>
auto min(T a, U b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <class T, class U>
auto max(T a, U b) -> decltype(a + b) { return b > a || a != a ? b : a; }

inline int __popc(unsigned x) {
  int count = 0;
  for (; x; x &= x - 1) ++count;
  return count;
}

inline int __popcll(unsigned long long x) { return __popc(x) + __popc(x >> 32); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

#define STAND_IN_SAME_BITS(name, To, From) \
  inline To name(From x) { return __builtin_bit_cast(To, x); }
STAND_IN_SAME_BITS(__float_as_uint, unsigned, float)
STAND_IN_SAME_BITS(__float_as_int, int, float)
STAND_IN_SAME_BITS(__uint_as_float, float, unsigned)
STAND_IN_SAME_BITS(__int_as_float, float, int)
STAND_IN_SAME_BITS(__double_as_longlong, long long, double)
STAND_IN_SAME_BITS(__longlong_as_double, double, long long)
