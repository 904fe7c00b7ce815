// Element types and conversions. No CUDA header is included: they double the time to compile.

struct float16 {
  unsigned short bits;
  float16() = default;
#ifdef __CUDA_ARCH__
  __device__ explicit float16(float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  }
  __device__ explicit operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else  // see cpu/scalar.h
  __device__ explicit float16(float value) : bits(float_to_half(value)) {}
  __device__ explicit operator float() const { return half_to_float(bits); }
#endif
};

struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  __device__ explicit bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const unsigned wide = __float_as_uint(value);  // round to nearest, ties to even
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
  }
  __device__ explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

template <typename T>
struct alignas(2 * sizeof(T)) complex {
  T real, imag;
  complex() = default;
  __device__ complex(T real, T imag = 0) : real(real), imag(imag) {}

  __device__ complex operator-() const { return {-real, -imag}; }
  __device__ complex operator+(complex z) const { return {real + z.real, imag + z.imag}; }
  __device__ complex operator-(complex z) const { return {real - z.real, imag - z.imag}; }
  __device__ complex operator*(complex z) const {
    return {real * z.real - imag * z.imag, real * z.imag + imag * z.real};
  }
  __device__ complex operator/(complex z) const {  // Smith's method: no square that overflows
    const bool turn = fabs(z.real) < fabs(z.imag);
    const complex top = turn ? complex(imag, -real) : *this;
    if (turn) z = {z.imag, -z.real};
    const T ratio = z.imag == 0 ? 0 : z.imag / z.real, scale = z.real + z.imag * ratio;
    return {(top.real + top.imag * ratio) / scale, (top.imag - top.real * ratio) / scale};
  }
  __device__ bool operator==(complex z) const { return real == z.real && imag == z.imag; }
  __device__ bool operator!=(complex z) const { return !(*this == z); }
};
using complex64 = complex<float>;
using complex128 = complex<double>;

template <typename A, typename B>
constexpr bool is_same = false;
template <typename A>
constexpr bool is_same<A, A> = true;
template <typename T>
constexpr bool is_half = is_same<T, float16> || is_same<T, bfloat16>;
template <typename T>
constexpr bool is_real = is_same<T, float> || is_same<T, double>;
template <typename T>
constexpr bool is_complex = is_same<T, complex64> || is_same<T, complex128>;

// Half types are only stored: arithmetic on them is done in float.
template <typename T>
struct Accumulator {
  using type = T;
};
template <>
struct Accumulator<float16> {
  using type = float;
};
template <>
struct Accumulator<bfloat16> {
  using type = float;
};
template <typename T>
using accumulator_t = typename Accumulator<T>::type;

template <typename To, typename From>
__device__ To convert(From value) {
  if constexpr (is_same<To, From>)
    return value;
  else if constexpr (is_half<From>)
    return convert<To>(float(value));
  else if constexpr (is_complex<From> && is_complex<To>)
    return To(value.real, value.imag);
  else if constexpr (is_complex<From> && is_same<To, bool>)
    return value != From(0);
  else if constexpr (is_complex<From>)
    return convert<To>(value.real);
  else if constexpr (is_half<To>)
    return To(float(value));
  // Narrow integers wrap, as on the CPU; converting straight to them would saturate.
  else if constexpr (is_real<From> && sizeof(To) < 4 && !is_same<To, bool>)
    return To(int(value));
  else
    return To(value);
}

template <typename T>
__device__ accumulator_t<T> widen(T value) {
  return convert<accumulator_t<T>>(value);
}
template <typename T>
__device__ T infinity() {
  return T(__int_as_float(0x7f800000));
}
template <typename T>
__device__ T not_a_number() {
  return T(__int_as_float(0x7fc00000));
}

// WIDTH neighbouring elements, moved by one instruction.
template <typename T, int WIDTH>
struct alignas(sizeof(T) * WIDTH) Pack {
  T values[WIDTH];
  __device__ T& operator[](int lane) { return values[lane]; }
  __device__ const T& operator[](int lane) const { return values[lane]; }
};

template <int WIDTH, typename T>
__device__ Pack<T, WIDTH> load_pack(const T* address) {
  return *reinterpret_cast<const Pack<T, WIDTH>*>(address);
}

template <typename T, int WIDTH>
__device__ void store_pack(T* address, const Pack<T, WIDTH>& pack) {
  *reinterpret_cast<Pack<T, WIDTH>*>(address) = pack;
}

#ifdef __CUDACC__
#ifdef __CUDA_ARCH__  // the rest of this file serves the CPU too
constexpr bool IS_AMPERE_OR_LATER = __CUDA_ARCH__ >= 800;

// Two of a half type, from one instruction. Only for Ampere and later.
template <typename T>
__device__ __forceinline__ unsigned rounded_pair(float low, float high) {
  unsigned pair;
  if constexpr (is_same<T, float16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Rounds as a kernel of its own would: it never becomes part of a fused multiply-add.
template <typename T>
__device__ T add_unfused(T a, T b) {
  if constexpr (is_same<T, double>)
    return __dadd_rn(a, b);
  else
    return convert<T>(__fadd_rn(widen(a), widen(b)));
}

// As store_pack, for global memory only. The compiler cannot split this store into its lanes, as it
// may that one when it loses track of the address's alignment.
template <typename T, int WIDTH>
__device__ void store_global(T* address, const Pack<T, WIDTH>& pack) {
  if constexpr (sizeof(pack) == 16) {
    uint4 words;
    memcpy(&words, &pack, 16);
    __stwb(reinterpret_cast<uint4*>(address), words);
  } else if constexpr (sizeof(pack) == 8) {
    uint2 words;
    memcpy(&words, &pack, 8);
    __stwb(reinterpret_cast<uint2*>(address), words);
  } else {
    store_pack(address, pack);
  }
}
#endif
#endif
