// out[i] = start + i * step, computed in the wide type Wide.
#include "layout.cuh"

template <typename T, typename Wide>
__global__ void arange(T* __restrict__ out, long long count, Wide start, Wide step) {
  for_each_item(count, [&](long long item) { out[item] = convert<T>(start + item * step); });
}
