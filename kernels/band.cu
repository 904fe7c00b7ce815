// Copies contiguous matrices, with zeros wherever column - row is not in [lowest, highest].
// A grid-stride loop over aligned packs. One that is all zeros is not read.
#include "layout.cuh"
#include "sizes.cuh"

template <typename Index>
struct Band {
  Size<Index> rows, columns;
  Index lowest, highest;
};

template <typename T, typename Index, int WIDTH>
__global__ void band(T* __restrict__ out, const T* __restrict__ input, Index count,
                     Band<Index> matrix) {
  for_each_item<Index>((count + WIDTH - 1) / WIDTH, [&](Index item) {
    const Index first = item * WIDTH, line = matrix.columns.into(first);
    Index row = line - matrix.rows.into(line) * matrix.rows, column = first - line * matrix.columns;
    unsigned kept = 0;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) {
      kept |= unsigned(column - row >= matrix.lowest && column - row <= matrix.highest) << lane;
      if (++column == matrix.columns) column = 0, row = row + 1 == matrix.rows ? 0 : row + 1;
    }
    Pack<T, WIDTH> pack = {};
    if (kept) pack = load_below<WIDTH>(count, input, first);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane)
      if (!(kept >> lane & 1)) pack[lane] = T{};
    store_below(count, out, first, pack);
  });
}
