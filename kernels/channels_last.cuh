// Reading channels-last images as planes, which is how every result is laid out.
#include "stored.cuh"

// Copies `count` pixels of a few neighbouring `channels`, which are whole aligned packs, to planes
// that lie `room` apart in shared memory. In `source`, pixels lie `pitch` apart. With `skewed`, a
// pack is left free after each pack's planes, so that neighbouring threads write to other banks.
// The whole block must call this, and a barrier must follow.
template <typename T>
__device__ void stage_planes(T* planes, int room, const T* source, long long pitch, int channels,
                             int count, bool skewed = false) {
  constexpr int WIDTH = 16 / sizeof(T);
  int threads = blockDim.x * blockDim.y, thread = thread_in_block();
  const int across = min(channels / WIDTH, threads);
  if (across % 2 && across < WARP) {  // a warp takes whole pixels, or two would share a sector
    const int idle = WARP % across;
    if (thread % WARP >= WARP - idle) return;
    threads -= threads / WARP * idle, thread -= thread / WARP * idle;
  }
  const int step = threads / across, top = thread / across;
  if (top >= step) return;
#pragma unroll 1
  for (int channel = thread % across * WIDTH; channel < channels; channel += across * WIDTH)
    for_each_loaded<4, true>(
        top, count, step,
        [&](int pixel) { return load_stored<WIDTH>(source + pixel * pitch + channel); },
        [&](const auto& pack, int pixel) {
#pragma unroll
          for (int lane = 0; lane < WIDTH; ++lane)
            planes[channel * (room + skewed) + lane * room + pixel] = pack[lane];
        });
}
