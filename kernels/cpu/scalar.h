// The element types and scalar functions of the CUDA kernels, for the CPU. `scalar::exp` also
// takes a Vec.
#pragma once
#include "math.h"

#define __device__ INLINE

INLINE float __int_as_float(int bits) { return bits_as<float>(bits); }
INLINE float __uint_as_float(unsigned bits) { return bits_as<float>(bits); }
INLINE unsigned __float_as_uint(float value) { return bits_as<unsigned>(value); }

// Rounds to nearest, ties to even. Adding 0.5 aligns the last bit of a subnormal result.
INLINE unsigned short float_to_half(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000, size = __float_as_uint(fabs(value));
  const unsigned subnormal = __float_as_uint(fabs(value) + 0.5f) - 0x3f000000;
  const unsigned normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  const unsigned huge = size > 0x7f800000 ? 0x7e00 : 0x7c00;
  return sign | (size >= 0x47800000 ? huge : size < 0x38800000 ? subnormal : normal);
}

INLINE float half_to_float(unsigned bits) {
  const unsigned size = bits & 0x7fff;
  const unsigned normal = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
  const unsigned wide = size < 0x400 ? __float_as_uint(int(size) * 0x1p-24f) : normal;
  return __uint_as_float(wide | (bits & 0x8000) << 16);
}

#include "../scalar.cuh"
