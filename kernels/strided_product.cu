// out = alpha * (left * right, summed) + beta * addend, for arrays with any strides.
//
// Four dimensions are cut into tiles: batch items, rows, columns, and the depth, which is summed.
// A block has one tile of the result, and goes down the depth in steps, with a tile of each factor
// in shared memory. A thread keeps SIDE by SIDE sums in registers. Threads that are left over form
// more teams, which take turns along the depth. Sums have a fixed order, so runs repeat bit for
// bit.
#include "layout.cuh"
#include "rows.cuh"

enum Axis { ITEM, ROW, COLUMN, DEPTH };

struct Tiling {
  long long size[4], bits[4];  // a tile's extents are powers of two
};

// How threads share out one array's tile. Its three axes go from the least stride to the greatest.
struct Walk {
  long long axis[3], bits[3];
  long long stride[3];
  long long is_packed;       // whether an access takes 16 bytes, or one element
  long long cell_stride[3];  // in shared memory, for as many elements as an access takes
  long long lane_stride;     // in shared memory, within an access
  // A factor's cells for each depth. Packs that run along the depth would all start in the same
  // banks, so `skew` more cells follow each of them.
  long long pitch, skew;
};

// How much of a tile lies within the arrays. An array indexed by a variable would leave registers.
struct Limits {
  int item, row, column, depth;
  __device__ int operator[](int axis) const {
    return axis == ITEM ? item : axis == ROW ? row : axis == COLUMN ? column : depth;
  }
};

// A place in a tile, on the axes of a walk.
struct Spot {
  unsigned inner, middle, outer;

  __device__ static Spot of(const Walk& walk, unsigned element) {
    const unsigned low = walk.bits[0], high = walk.bits[1];
    return {element & ((1 << low) - 1), element >> low & ((1 << high) - 1),
            element >> (low + high)};
  }
  __device__ static Spot end(const Walk& walk, const Limits& limits) {
    const auto along = [&](int at) { return unsigned(limits[walk.axis[at]]); };
    return {along(0), along(1), along(2)};
  }
  template <typename Index>
  __device__ Index offset(const long long (&stride)[3]) const {
    return inner * Index(stride[0]) + middle * Index(stride[1]) + outer * Index(stride[2]);
  }
  __device__ bool is_before(Spot end) const {
    return (inner < end.inner) & (middle < end.middle) & (outer < end.outer);
  }
};

// Cells beyond the limits keep what they had: no sum that is stored reads them.
template <int WIDTH, typename Sum, typename T>
__device__ void load_tile(Sum* cells, const T* data, const Walk& walk, const Limits& limits) {
  // A thread has this many loads in flight, a jump apart on the outer axis.
  constexpr int LOADS = sizeof(T) * WIDTH == 16 ? 4 : 8;
  const int plane_bits = walk.bits[0] + walk.bits[1], plane = 1 << plane_bits;
  const int starts = max((plane << walk.bits[2]) / LOADS, max(plane, WIDTH));
  const int jump = starts >> plane_bits;
  const Spot end = Spot::end(walk, limits);
#pragma unroll 1
  for (int at = threadIdx.x * WIDTH; at < starts; at += blockDim.x * WIDTH) {
    const Spot spot = Spot::of(walk, at);
    if (!spot.is_before(end)) continue;
    const T* source = data + spot.offset<long long>(walk.stride);
    Sum* cell = cells + spot.offset<unsigned>(walk.cell_stride) / WIDTH;
    const auto move_one = [&] {
      const auto pack = load_pack<WIDTH>(source);
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane)
        cell[lane * int(walk.lane_stride)] = convert<Sum>(pack[lane]);
      source += jump * walk.stride[2], cell += jump * unsigned(walk.cell_stride[2]) / WIDTH;
    };
    if (spot.outer + (LOADS - 1) * jump < end.outer) {
#pragma unroll
      for (int load = 0; load < LOADS; ++load) move_one();
    } else {
#pragma unroll 1
      for (int outer = spot.outer; outer < end.outer; outer += jump) move_one();
    }
  }
}

template <typename Sum, typename T>
__device__ void load_factor(Sum* cells, const T* data, const Walk& walk, const Limits& limits) {
  constexpr int WIDTH = 16 / sizeof(T);
  if (WIDTH > 1 && walk.is_packed) return load_tile<WIDTH>(cells, data, walk, limits);
  load_tile<1>(cells, data, walk, limits);
}

// Stores finish(total of the teams' cells, spot) for each element of the result's tile.
template <int WIDTH, typename Out, typename Sum, typename Finish>
__device__ void store_tile(Out* data, const Sum* cells, int teams, const Walk& walk,
                           const Limits& limits, Finish finish) {
  const int count = 1 << (walk.bits[0] + walk.bits[1] + walk.bits[2]);
  const Spot end = Spot::end(walk, limits);
#pragma unroll 1
  for (int at = threadIdx.x * WIDTH; at < count; at += blockDim.x * WIDTH) {
    const Spot spot = Spot::of(walk, at);
    if (!spot.is_before(end)) continue;
    const Sum* own = cells + spot.offset<unsigned>(walk.cell_stride) / WIDTH;
    Pack<Sum, WIDTH> totals = {};
#pragma unroll 1
    for (int team = 0; team < teams; ++team, own += count)
      totals = make_pack<Sum, WIDTH>(
          [&](int lane) { return totals[lane] + own[lane * int(walk.lane_stride)]; });
    store_global(data + spot.offset<long long>(walk.stride), make_pack<Out, WIDTH>([&](int lane) {
                   return finish(totals[lane], Spot::of(walk, at + lane));
                 }));
  }
}

// A third block adds loads in flight. It leaves 80 registers, which other types and GPUs exceed.
template <typename T>
constexpr int BLOCKS_PER_SM =
    __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200 && (sizeof(T) == 2 || sizeof(T) == 4) ? 3 : 2;

// `tiles` has a block's offsets in left, right, out and addend, and its first item, row and column.
// `steps` has a step's offsets in left and right, and its first depth. The blocks along y take
// turns at the steps, and write parts of the sums, `part_stride` apart. A null `right` is all ones.
// With `beta` zero, `addend` is not read; it may be `out`, and its walk has the same axes.
template <typename T, typename Sum, typename Out, int SIDE, int RANK>
__global__ void __launch_bounds__(256, BLOCKS_PER_SM<T>)
    strided_product(Out* out, const T* left, const T* right, const Out* addend, Sum alpha, Sum beta,
                    Tiling tiling, Layout<RANK, 7> tiles, Layout<RANK, 3> steps, Walk left_walk,
                    Walk right_walk, Walk out_walk, Walk addend_walk, long long part_stride) {
  constexpr int PACK = 16 / sizeof(T);
  // A factor's cells are numbered [depth][item][row], or [depth][item][column].
  const auto cells_above = [](const Walk& walk, unsigned depth) {
    return depth * unsigned(walk.pitch) + depth / PACK * unsigned(walk.skew);
  };
  Sum* const left_cells = dynamic_shared<Sum>();
  Sum* const right_cells = left_cells + cells_above(left_walk, 1 << tiling.bits[DEPTH]);

  const auto limit = [&](Axis axis, long long first) {
    return int(min(tiling.size[axis] - first, 1ll << tiling.bits[axis]));
  };
  long long start[7] = {};
  tiles.advance(start, (long long)blockIdx.x);
  Limits limits = {limit(ITEM, start[4]), limit(ROW, start[5]), limit(COLUMN, start[6])};

  // The teams' sums are numbered [team][item][row][column], and `line` counts all but the columns.
  const int row_bits = tiling.bits[ROW], column_bits = tiling.bits[COLUMN];
  const int across = (1 << column_bits) / SIDE, line_bits = tiling.bits[ITEM] + row_bits;
  const int column = threadIdx.x % across * SIDE, line = threadIdx.x / across * SIDE;
  const int team = line >> line_bits, teams = blockDim.x / across * SIDE >> line_bits;
  const int own_left = line - (team << line_bits);
  const int own_right = (own_left >> row_bits << column_bits) + column;

  Pack<Sum, SIDE> sums[SIDE] = {};
  for (long long step = blockIdx.y; step < steps.count(); step += gridDim.y) {
    long long at[3] = {start[0], start[1]};
    steps.advance(at, step);
    limits.depth = limit(DEPTH, at[2]);
    load_factor(left_cells, left + at[0], left_walk, limits);
    if (right) load_factor(right_cells, right + at[1], right_walk, limits);
    __syncthreads();
    // Depths that are whole packs apart have evenly spaced cells, whatever the skew.
    const int hop = max(teams, PACK);
#pragma unroll 1
    for (int first = team; first < hop; first += teams) {
      const Sum* a_cell = left_cells + cells_above(left_walk, first) + own_left;
      const Sum* b_cell = right_cells + cells_above(right_walk, first) + own_right;
#pragma unroll 4
      for (int depth = first; depth < limits.depth; depth += hop) {
        const auto a = load_pack<SIDE>(a_cell);
        auto b = load_pack<SIDE>(b_cell);
        if (SIDE == 1 && !right) b[0] = Sum(1);
#pragma unroll
        for (int row = 0; row < SIDE; ++row)
          sums[row] = make_pack<Sum, SIDE>([&](int at) { return sums[row][at] + a[row] * b[at]; });
        a_cell += cells_above(left_walk, hop), b_cell += cells_above(right_walk, hop);
      }
    }
    __syncthreads();
  }

  // Through shared memory, the teams add up and the stores follow the result's layout.
  Sum* const cells = left_cells;
#pragma unroll
  for (int row = 0; row < SIDE; ++row)
    store_pack(cells + ((line + row) << column_bits) + column, sums[row]);
  __syncthreads();
  const auto finish = [&](Sum total, Spot spot) {
    if (beta == Sum(0)) return alpha * total;
    const Out term = addend[start[3] + spot.offset<long long>(addend_walk.stride)];
    return alpha * total + beta * convert<Sum>(term);
  };
  constexpr int WIDTH = 16 / sizeof(Out);
  out += start[2] + blockIdx.y * part_stride;
  if (WIDTH > 1 && out_walk.is_packed)
    store_tile<WIDTH>(out, cells, teams, out_walk, limits, finish);
  else
    store_tile<1>(out, cells, teams, out_walk, limits, finish);
}
