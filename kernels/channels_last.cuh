// Reading channels-last images as planes, which is how every result is laid out.
#include "rows.cuh"

// Copies `count` pixels of a few neighbouring `channels`, which are whole aligned packs, to planes
// that lie `room` apart in shared memory. In `source`, pixels lie `pitch` apart. The whole block
// must call this, and a barrier must follow.
template <typename T>
__device__ void stage_planes(T* planes, int room, const T* source, long long pitch, int channels,
                             int count) {
  constexpr int WIDTH = 16 / sizeof(T);
  const int packs = channels / WIDTH;
#pragma unroll 4
  for (int item = thread_in_block(); item < count * packs; item += blockDim.x * blockDim.y) {
    const int pixel = item / packs, channel = item % packs * WIDTH;
    const auto pack = load_pack<WIDTH>(source + pixel * pitch + channel);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) planes[(channel + lane) * room + pixel] = pack[lane];
  }
}
