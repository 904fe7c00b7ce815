// Rows that a team cannot move in aligned packs: short ones of an odd length, and those of a
// transposed array. The rows of a whole block can be, so they pass through shared memory, where
// they lie one after another. The whole block must make each call.
#include "layout.cuh"
#include "odd_runs.cuh"
#include "staging.cuh"

// Where an input's rows start. They may be any distance apart, and `step` lies between columns.
// It is 1 but for a transposed array, in which the rows of the innermost dimension are neighbours.
struct Starts : Layout<4, 1> {
  long long step;
};

class RowTiles {
 public:
  // The result has the first tile, at `offset` in dynamic shared memory, and inputs the next.
  __device__ RowTiles(long long first_row, long long rows, int columns, int offset, int tile_bytes)
      : first_row(first_row),
        rows(min(rows - first_row, (long long)blockDim.y)),
        columns(columns),
        offset(offset),
        tile_bytes(tile_bytes) {}

  // Returns this team's row. finish_copies must come before it is read. Unless ODD, the
  // neighbouring rows of a transposed array make aligned packs.
  template <bool ODD, typename T>
  __device__ const T* read(const T* array, const Starts& starts) {
    if (inputs++ == 0) __syncthreads();  // the rows before may still be in use
    const T* const run = array + (starts.step == 1 ? first_row * columns : 0);
    T* const tile = tile_for(run, inputs);
    if (starts.step == 1)
      copy_run<TO_SHARED>(tile, run, rows * columns, thread_in_block(), blockDim.x * blockDim.y);
    else if constexpr (ODD)
      read_odd_planes(tile, array, starts);
    else
      read_transposed(tile, array, starts);
    return tile + threadIdx.y * columns;
  }

  // Where this team puts its row of `result`.
  template <typename T>
  __device__ T* row_of(T* result) const {
    return tile_for(result + first_row * columns, 0) + threadIdx.y * columns;
  }

  template <typename T>
  __device__ void write(T* result) const {
    T* const run = result + first_row * columns;
    __syncthreads();
    copy_run<TO_GLOBAL>(run, tile_for(run, 0), rows * columns, thread_in_block(),
                        blockDim.x * blockDim.y);
  }

 private:
  const long long first_row;
  const int rows, columns, offset, tile_bytes;
  int inputs = 0;

  template <typename T>
  __device__ T* tile_for(const T* run, int number) const {
    return dynamic_shared<T>(offset + number * tile_bytes + misalignment(run));
  }

  // Two neighbouring threads read a sector, which has a column of several rows.
  template <typename T>
  __device__ void read_transposed(T* tile, const T* array, const Starts& starts) const {
    constexpr int WIDTH = 16 / sizeof(T);
    const int to_a_sector = blockDim.x * 2 * WIDTH, thread = thread_in_block();
    const int row = (thread / to_a_sector * 2 + thread % 2) * WIDTH;
    if (row >= rows) return;
    long long start[1] = {};
    starts.advance(start, first_row + row);
    for_each_loaded(
        thread % to_a_sector / 2, columns, to_a_sector / 2,
        [&](int column) { return load_stored<WIDTH>(array + start[0] + column * starts.step); },
        [&](const auto& pack, int column) {
#pragma unroll
          for (int lane = 0; lane < WIDTH; ++lane)
            tile[(row + lane) * columns + column] = pack[lane];
        });
  }

  // The block's rows may belong to several planes. Those of each make a run in every column.
  template <typename T>
  __device__ void read_odd_planes(T* tile, const T* array, const Starts& starts) const {
    const long long span = starts.span<long long>(0) + (columns - 1) * starts.step;
    long long left = starts.size[0] - first_row % starts.size[0];
#pragma unroll 1
    for (int row = 0; row < rows; row += left, left = starts.size[0]) {
      long long start[1] = {};
      starts.advance(start, first_row + row);
      left = min(left, (long long)rows - row);
      const auto scatter = [&](const auto& pack, int column, int at) {
#pragma unroll
        for (int lane = 0; lane < 16 / sizeof(T); ++lane)
          if (unsigned(at + lane) < unsigned(left))
            tile[(row + at + lane) * columns + column] = pack[lane];
      };
      for_each_touching(array, span, start[0], starts.step, columns, left, scatter);
    }
  }
};
