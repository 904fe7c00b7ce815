// Joins the rows of several arrays side by side. All sizes count Units, the widest type to which
// every piece is aligned.
#include "tiles.cuh"

template <int CAPACITY>
struct Pieces {
  long long count;
  struct {
    long long address, row_stride, first_column;
  } piece[CAPACITY];

  template <typename Index>
  __device__ const auto& holding(Index column) const {
    int low = 0, high = count;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      const bool is_reached = Index(piece[middle].first_column) <= column;
      low = is_reached ? middle : low;
      high = is_reached ? high : middle;
    }
    return piece[low];
  }
};

// Threads follow the result, so even narrow pieces are written coalesced.
template <typename Word, int WORDS, typename Index, int CAPACITY>
__global__ void concatenate(void* __restrict__ out, long long out_stride, long long rows,
                            long long columns, const __grid_constant__ Pieces<CAPACITY> pieces) {
  using Unit = Pack<Word, WORDS>;
  for_each_item<Index>(rows * columns, [&](Index item) {
    const Index row = item / Index(columns), column = item - row * Index(columns);
    const auto& piece = pieces.holding(column);
    const long long from = row * piece.row_stride + (column - piece.first_column);
    const Unit unit = reinterpret_cast<const Unit*>(piece.address)[from];
    static_cast<Unit*>(out)[row * out_stride + column] = unit;
  });
}

// For short rows, when the result and every piece are contiguous and aligned. A block takes
// `tile_rows` rows, a multiple of WIDTH: one run of each array, which it moves 16 bytes a thread.
// Launch TILE_THREADS threads for each such tile.
template <typename Unit, int CAPACITY>
__global__ void interleave(void* __restrict__ out, long long rows, unsigned columns,
                           unsigned tile_rows, const __grid_constant__ Pieces<CAPACITY> pieces) {
  constexpr int WIDTH = 16 / sizeof(Unit);
  __shared__ Stage<Unit, TILE_THREADS * WIDTH> stage;
  const long long first_row = (long long)blockIdx.x * tile_rows;
  const unsigned own_rows = min(rows - first_row, (long long)tile_rows), item = threadIdx.x * WIDTH;
  Pack<Unit, WIDTH> pack = {};
  if (item < tile_rows * columns) {
    const auto& piece = pieces.holding(item / tile_rows);
    const unsigned length = piece.row_stride, start = piece.first_column;
    const unsigned first = item - start * tile_rows;
    pack =
        load_below<WIDTH>(own_rows * length,
                          reinterpret_cast<const Unit*>(piece.address) + first_row * length, first);
    unsigned row = first / length, column = first % length;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) {
      stage[row * columns + start + column] = pack[lane];
      if (++column == length) column = 0, ++row;
    }
  }
  __syncthreads();
  if (item >= own_rows * columns) return;
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) pack[lane] = stage[item + lane];
  store_below(own_rows * columns, static_cast<Unit*>(out) + first_row * columns, item, pack);
}
