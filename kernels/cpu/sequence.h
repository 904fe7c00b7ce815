// result[i] = start + i * step. A task is an element.
#pragma once

template <typename T>
void arange(long begin, long end, T* result, T start, T step) {
  for (long index = begin; index < end; ++index) result[index] = index * step;
  asm volatile("" ::: "memory");  // NumPy rounds the product, which a fused multiply-add would not
  for (long index = begin; index < end; ++index) result[index] += start;
}
