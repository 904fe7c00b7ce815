// The C math functions, without their header. The common float ones are written out with no
// branch, so that a loop which calls them is vectorised. The others call the C library.
#pragma once
#include "vector.h"

#define BUILTIN_DOUBLE(name) \
  INLINE double name(double x) { return __builtin_##name(x); }
#define BUILTIN(name)  \
  BUILTIN_DOUBLE(name) \
  INLINE float name(float x) { return __builtin_##name##f(x); }
#define BUILTIN_BINARY(name)                                                \
  INLINE double name(double a, double b) { return __builtin_##name(a, b); } \
  INLINE float name(float a, float b) { return __builtin_##name##f(a, b); }

namespace math {

// clang-format off
BUILTIN(sqrt) BUILTIN(fabs) BUILTIN(floor) BUILTIN(ceil) BUILTIN(trunc) BUILTIN(rint)
BUILTIN(cbrt) BUILTIN(exp2) BUILTIN(log2) BUILTIN(log10) BUILTIN(tan) BUILTIN(asin) BUILTIN(acos)
BUILTIN(atan) BUILTIN(sinh) BUILTIN(cosh) BUILTIN(asinh) BUILTIN(acosh) BUILTIN(atanh)
BUILTIN(erfc) BUILTIN(lgamma) BUILTIN(tgamma)
BUILTIN_BINARY(atan2) BUILTIN_BINARY(hypot) BUILTIN_BINARY(copysign) BUILTIN_BINARY(fmod)
BUILTIN_BINARY(pow)
BUILTIN_DOUBLE(exp) BUILTIN_DOUBLE(expm1) BUILTIN_DOUBLE(log) BUILTIN_DOUBLE(log1p)
BUILTIN_DOUBLE(sin) BUILTIN_DOUBLE(cos) BUILTIN_DOUBLE(tanh) BUILTIN_DOUBLE(erf)
    // clang-format on

    template <typename T>
    T erfinv(T);  // the C library has none, so a formula with it is left to SciPy

template <typename To, typename From>
INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

// x = twos * ln 2 + r, where exp(r) = 1 + rest. F is float or a vector of them.
template <typename F, typename Int>
struct Exponential {
  Int twos;
  F rest;

  INLINE explicit Exponential(F x) {
    const F rounded = x * 1.44269504f + 0x1.8p23f, n = rounded - 0x1.8p23f;
    const F r = x - n * 0.693359375f + n * 2.12194440e-4f, square = r * r;
    twos = bits_as<Int>(rounded) - 0x4b400000;
    const F high = (0.00139336762f * r + 0.00836319738f) * r + 0.0416664647f;
    rest = r + square * (high * square + (0.166665769f * r + 0.5f));
  }

  static INLINE F power_of_two(Int n) { return bits_as<F>((n + 127) << 23); }

  static INLINE F exp(F x) {
    // Underflowing arithmetic is slow on many processors, and masked softmax is full of it.
    const auto vanishes = x < -104.f;
    const Exponential e(vanishes ? F{} : x > 89.f ? F{} + 89.f : x);
    const Int half = e.twos >> 1;  // in two steps, to reach subnormals and infinity
    const F result = (1.f + e.rest) * power_of_two(half) * power_of_two(e.twos - half);
    return vanishes ? F{} : result;
  }

  INLINE F minus_one() const { return power_of_two(twos) * rest + (power_of_two(twos) - 1.f); }
};

INLINE float exp(float x) { return Exponential<float, int>::exp(x); }
INLINE Vec<float> exp(Vec<float> x) { return Exponential<Vec<float>, Vec<int>>::exp(x); }
INLINE Vec<double> exp(Vec<double> x) {
  for (int lane = 0; lane < LANES<double>; ++lane) x[lane] = exp(x[lane]);
  return x;
}

template <typename V, typename T = decltype(+V{}[0])>
INLINE V sqrt(V x) {
  T lanes[LANES<T>];
  store(lanes, x);
#pragma omp simd
  for (int lane = 0; lane < LANES<T>; ++lane) lanes[lane] = sqrt(lanes[lane]);
  return load(lanes);
}

INLINE float expm1(float x) {
  const float small = Exponential<float, int>(x < -20.f ? -20.f : x > 20.f ? 20.f : x).minus_one();
  return x > 20.f ? exp(x) : copysign(small, x);
}

INLINE float tanh(float x) {
  const float size = fabs(x),
              e = Exponential<float, int>(size > 10.f ? 20.f : 2 * size).minus_one();
  return copysign(e / (e + 2.f), x);
}

// x = 2^twos * m with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
INLINE float log(float x) {
  const bool is_subnormal = x < 0x1p-126f;
  const int bits = (bits_as<int>(is_subnormal ? x * 0x1p24f : x) & 0x7fffffff) - 0x3f3504f3;
  const float twos = float(bits >> 23) - (is_subnormal ? 24.f : 0.f);
  const float f = bits_as<float>((bits & 0x7fffff) + 0x3f3504f3) - 1.f, s = f / (2.f + f),
              z = s * s;
  const float series = 2 * z * ((0.147916087f * z + 0.199943503f) * z + 0.333333426f);
  const float result = twos * 0.693359375f + (f - (s * (f - series) + twos * 2.12194440e-4f));
  const float special = x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x;
  return (x > 0) & (x < __builtin_inff()) ? result : special;
}

// The last factor corrects for the rounding of 1 + x.
INLINE float log1p(float x) {
  const float sum = 1.f + x, result = log(sum) * (x / (sum - 1.f));
  return (sum == 1.f) | (x == __builtin_inff()) ? x : result;
}

// x / 2 pi, less whole turns. Each product is exact, so this holds for the largest float too.
INLINE double turns(double x) {
  const double a = x * 0x1.45f306dp-3, b = x * 0x1.9391054p-32, c = x * 0x1.4fe13abp-61;
  const double d = x * 0x1.d1f534dp-90;
  return (a - rint(a)) + (b - rint(b)) +
         ((c - rint(c)) + (d - rint(d)) + x * 0x1.b81b6c52b3279p-119);
}

INLINE float sine_of_turns(double t) {
  t -= rint(t);
  const double r = 6.283185307179586 * (fabs(t) > 0.25 ? copysign(0.5, t) - t : t), z = r * r;
  const double high = ((z * (1. / 6227020800) - 1. / 39916800) * z + 1. / 362880) * z - 1. / 5040;
  return r + r * z * ((high * z + 1. / 120) * z - 1. / 6);
}

INLINE float sin(float x) { return x == 0 ? x : sine_of_turns(turns(x)); }
INLINE float cos(float x) { return sine_of_turns(turns(x) + 0.25); }

// The rational function of _codegen/special.py.
INLINE float erf(float x) {
  x = x < -4.f ? -4.f : x > 4.f ? 4.f : x;
  const float z = x * x;
  float p = 1.98678182e-06f * z + 0.000284566372f, q = 3.7420192e-05f * z + 0.00118557459f;
  p = (((p * z + 0.00388335694f) * z + 0.0531017853f) * z + 0.193545356f) * z + 1.12837925f;
  q = (((q * z + 0.0152072742f) * z + 0.115350112f) * z + 0.504857644f) * z + 1.f;
  const float result = x * p / q;
  return result < -1.f ? -1.f : result > 1.f ? 1.f : result;
}

}  // namespace math

using namespace math;

#undef BUILTIN
#undef BUILTIN_BINARY
#undef BUILTIN_DOUBLE
