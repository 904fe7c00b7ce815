// The functions that scalar formulas are made of, with NumPy's names and NumPy's results.
#include "types.cuh"

namespace scalar {

#define UNARY(name, value) \
  template <typename T>    \
  __device__ T name(T x) { \
    return value;          \
  }
#define BINARY(name, value)     \
  template <typename T>         \
  __device__ T name(T a, T b) { \
    return value;               \
  }
#define COMPARISON(name, op)       \
  template <typename T>            \
  __device__ bool name(T a, T b) { \
    return a op b;                 \
  }
// Integers are whole already.
#define ROUNDING(name)        \
  template <typename T>       \
  __device__ T name(T x) {    \
    if constexpr (is_real<T>) \
      return ::name(x);       \
    else                      \
      return x;               \
  }
#define OF_COMPLEX(name, ...)                \
  template <typename T>                      \
  __device__ complex<T> name(complex<T> z) { \
    return __VA_ARGS__;                      \
  }

// Integers wrap, as in NumPy. A compiler may assume that signed ones never overflow, and would
// then turn `x + 1 > x` into true. Narrower ones are promoted, and so cannot overflow.
template <typename T>
__device__ auto wrapping(T x) {
  if constexpr (is_same<T, int>)
    return unsigned(x);
  else if constexpr (is_same<T, long long>)
    return static_cast<unsigned long long>(x);
  else
    return x;
}

BINARY(add, wrapping(a) + wrapping(b))
BINARY(subtract, wrapping(a) - wrapping(b))
BINARY(multiply, wrapping(a) * wrapping(b))
BINARY(divide, a / b)
UNARY(negative, -wrapping(x))
UNARY(positive, x)
UNARY(square, multiply(x, x))
UNARY(reciprocal, T(1) / x)
UNARY(conjugate, x)
UNARY(sign, x != x ? x : T((x > 0) - (x < 0)))
BINARY(maximum, a != a || a > b ? a : b)  // NaN wins
BINARY(minimum, a != a || a < b ? a : b)
BINARY(fmax, b != b || a > b ? a : b)  // NaN loses
BINARY(fmin, b != b || a < b ? a : b)

BINARY(bitwise_and, a& b)
BINARY(bitwise_or, a | b)
BINARY(bitwise_xor, a ^ b)
UNARY(invert, (is_same<T, bool> ? !x : ~x))
BINARY(left_shift, b < 0 || b >= 8 * sizeof(T) ? 0 : wrapping(a) << b)
BINARY(right_shift, b < 0 || b >= 8 * sizeof(T) ? -(a < 0) : a >> b)
BINARY(logical_and, a&& b)
BINARY(logical_or, a || b)
BINARY(logical_xor, a != b)
UNARY(logical_not, !x)

COMPARISON(equal, ==)
COMPARISON(not_equal, !=)
COMPARISON(less, <)
COMPARISON(less_equal, <=)
COMPARISON(greater, >)
COMPARISON(greater_equal, >=)

UNARY(sqrt, ::sqrt(x))
UNARY(cbrt, ::cbrt(x))
UNARY(exp, ::exp(x))
UNARY(exp2, ::exp2(x))
UNARY(expm1, ::expm1(x))
UNARY(log, ::log(x))
UNARY(log2, ::log2(x))
UNARY(log10, ::log10(x))
UNARY(log1p, ::log1p(x))
UNARY(sin, ::sin(x))
UNARY(cos, ::cos(x))
UNARY(tan, ::tan(x))
UNARY(arcsin, ::asin(x))
UNARY(arccos, ::acos(x))
UNARY(arctan, ::atan(x))
UNARY(sinh, ::sinh(x))
UNARY(cosh, ::cosh(x))
UNARY(tanh, ::tanh(x))
UNARY(arcsinh, ::asinh(x))
UNARY(arccosh, ::acosh(x))
UNARY(arctanh, ::atanh(x))
UNARY(erf, ::erf(x))
UNARY(erfc, ::erfc(x))
UNARY(erfinv, ::erfinv(x))
UNARY(lgamma, ::lgamma(x))
UNARY(logistic, 1 / (1 + ::exp(-x)))
BINARY(arctan2, ::atan2(a, b))
BINARY(hypot, ::hypot(a, b))
BINARY(copysign, ::copysign(a, b))
BINARY(logaddexp,
       a == b ? a + T(0.6931471805599453) : maximum(a, b) + ::log1p(::exp(-::fabs(a - b))))
ROUNDING(floor)
ROUNDING(ceil)
ROUNDING(trunc)
ROUNDING(rint)

// It is rounded, and never becomes part of a fused multiply-add.
template <typename T>
__device__ T multiply_unfused(T a, T b) {
#if defined(__CUDACC__)
  if constexpr (is_same<T, double>)
    return __dmul_rn(a, b);
  else
    return __fmul_rn(a, b);
#elif defined(__FP_FAST_FMA) && !defined(__clang__)  // GCC fuses even across statements
  if constexpr (is_same<T, double>)
    return __builtin_fma(a, b, -0.0);
  else
    return __builtin_fmaf(a, b, -0.0f);
#else
  return a * b;
#endif
}

template <typename T>
__device__ T where(bool condition, T a, T b) {
  return condition ? a : b;
}
template <typename T>
__device__ bool isnan(T x) {
  return x != x;
}
template <typename T>
__device__ bool isfinite(T x) {
  if constexpr (is_complex<T>)
    return isfinite(x.real) && isfinite(x.imag);
  else if constexpr (is_real<T>)  // not x - x, into which a product may be fused
    return ::fabs(x) < infinity<T>();
  else
    return true;
}

template <typename T>
__device__ bool isinf(T x) {
  if constexpr (is_complex<T>)
    return isinf(x.real) || isinf(x.imag);
  else
    return !isnan(x) && !isfinite(x);
}

template <typename T>
__device__ bool signbit(T x) {
  if constexpr (is_real<T>)
    return ::copysign(T(1), x) < 0;
  else
    return x < 0;
}

template <typename T>
__device__ T absolute(T x) {
  if constexpr (is_complex<T>)
    return ::hypot(x.real, x.imag);
  else if constexpr (is_real<T>)
    return ::fabs(x);
  else
    return x < 0 ? negative(x) : x;
}

template <typename T>
__device__ T fmod(T a, T b) {
  if constexpr (is_real<T>)
    return ::fmod(a, b);
  else
    return b == 0 ? 0 : a % b;
}

// Takes the sign of the divisor, as in Python.
template <typename T>
__device__ T remainder(T a, T b) {
  const T rest = fmod(a, b);
  if constexpr (is_real<T>)
    if (rest == 0) return ::copysign(rest, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <typename T>
__device__ T floor_divide(T a, T b) {
  if (b == 0) return is_real<T> ? a / b : 0;
  const T rest = fmod(a, b), quotient = rint(T((a - rest) / b));
  if (rest != 0 && (rest < 0) != (b < 0)) return quotient - 1;
  if constexpr (is_real<T>)
    if (quotient == 0) return ::copysign(quotient, a / b);
  return quotient;
}

// The Bernoulli numbers B2, B4, ... B14, for the asymptotic series below.
static __device__ double bernoulli(int index) {
  constexpr double numbers[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
  return numbers[index];
}

// In double for either type: the terms cancel near each zero of the function.
template <typename T>
__device__ T digamma(T argument) {
  constexpr double PI = 3.141592653589793;
  double x = argument, sum = 0;
  if (x == 0) return -1 / x;
  if (x < 0) {  // reflect
    if (x == ::rint(x)) return not_a_number<T>();
    sum = -PI / ::tan(PI * (x - ::rint(x)));
    x = 1 - x;
  }
  for (; x < 10; x += 1) sum -= 1 / x;
  double series = 0;
#pragma unroll
  for (int k = 6; k >= 0; --k) series = (series + bernoulli(k) / (2 * k + 2)) / (x * x);
  return sum + ::log(x) - 0.5 / x - series;
}

// The sum of (q + k)^-s over k = 0, 1, ...: twelve terms, and the rest by Euler-Maclaurin.
template <typename T>
__device__ T hurwitz_zeta(T s, T q) {
  T sum = 0, term = 0;
#pragma unroll 1
  for (int k = 0; k <= 12; ++k) sum += term = ::pow(q + k, -s);
  if (term == 0) return sum;
  q += 12;
  sum += term * q / (s - 1) - term / 2;
  term *= s / (2 * q);
#pragma unroll
  for (int k = 0; k < 7; ++k) {
    sum += bernoulli(k) * term;
    term *= (s + 2 * k + 1) * (s + 2 * k + 2) / ((2 * k + 3) * (2 * k + 4) * q * q);
  }
  return sum;
}

// For n >= 1. The terms below zero are a difference of two sums, so that no loop depends on x.
template <typename T>
__device__ T polygamma(T x, T n) {
  const double s = n + 1, sign = int(n) % 2 ? 1 : -1, whole = x < 0 ? ::floor(x) : 0;
  double sum = hurwitz_zeta(s, x - whole);
  if (x < 0) sum += sign * (hurwitz_zeta(s, whole + 1 - x) - hurwitz_zeta(s, 1.0 - x));
  return sign * ::tgamma(s) * sum;
}

OF_COMPLEX(conjugate, {z.real, -z.imag})
OF_COMPLEX(sign, z == complex<T>(0) ? z : z / absolute(z))
OF_COMPLEX(exp,
           {::exp(z.real) * ::cos(z.imag), z.imag == 0 ? z.imag : ::exp(z.real) * ::sin(z.imag)})
OF_COMPLEX(log, {::log(::hypot(z.real, z.imag)), ::atan2(z.imag, z.real)})
OF_COMPLEX(sin, {::sin(z.real) * ::cosh(z.imag), ::cos(z.real) * ::sinh(z.imag)})
OF_COMPLEX(cos, {::cos(z.real) * ::cosh(z.imag), -::sin(z.real) * ::sinh(z.imag)})
OF_COMPLEX(sinh, {::sinh(z.real) * ::cos(z.imag), ::cosh(z.real) * ::sin(z.imag)})
OF_COMPLEX(cosh, {::cosh(z.real) * ::cos(z.imag), ::sinh(z.real) * ::sin(z.imag)})

// By the real parts first, as in NumPy. Formulas use it to compare moduli.
template <typename T>
__device__ bool less(complex<T> a, complex<T> b) {
  return a.real < b.real || (a.real == b.real && a.imag < b.imag);
}

// The addition theorem, in terms that do not overflow.
template <typename T>
__device__ complex<T> tanh(complex<T> z) {
  const T along = ::tanh(z.real), across = ::tan(z.imag), hyperbolic = ::cosh(z.real);
  const T scale = 1 + square(along * across);
  return {along * (1 + across * across) / scale, across / hyperbolic / hyperbolic / scale};
}

template <typename T>
__device__ complex<T> tan(complex<T> z) {
  const complex<T> turned = tanh(complex<T>(-z.imag, z.real));
  return {turned.imag, -turned.real};
}

template <typename T>
__device__ complex<T> logistic(complex<T> z) {
  const complex<T> one(1), decay = exp(z.real < 0 ? z : -z);
  return (z.real < 0 ? decay : one) / (one + decay);
}

template <typename T>
__device__ complex<T> sqrt(complex<T> z) {
  const T large = ::sqrt((::hypot(z.real, z.imag) + ::fabs(z.real)) / 2);
  const T small = large == 0 ? 0 : ::fabs(z.imag) / (2 * large);
  if (z.real < 0) return {small, ::copysign(large, z.imag)};
  return {large, ::copysign(small, z.imag)};
}

template <typename T>
__device__ T power(T base, T exponent) {
  if constexpr (is_real<T>) {
    return ::pow(base, exponent);
  } else if constexpr (is_complex<T>) {
    if (exponent == T(0)) return T(1);
    return base == T(0) && exponent.real > 0 ? base : exp(exponent * log(base));
  } else {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    T result = 1;
    unsigned long long left = exponent < 0 ? exponent & 1 : exponent;
    for (; left; left >>= 1, base = square(base))
      if (left & 1) result = multiply(result, base);
    return result;
  }
}

#undef UNARY
#undef BINARY
#undef COMPARISON
#undef ROUNDING
#undef OF_COMPLEX

}  // namespace scalar
