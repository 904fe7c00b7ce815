// out = left @ right + addend, for batches of matrices.
//
// A tile of `out` stays in registers. For each step of the sum it broadcasts one element from each
// of its rows of `left`, which may so have any strides, and loads a few vectors from a row of
// `right`. If those rows are not contiguous, or are read often, `pack` first lays them out in
// panels as wide as a tile. The order of each sum depends only on its length.

#pragma once

#include "vector.h"

namespace gemm {

constexpr int TILE_ROWS = 6, TILE_VECTORS = VECTOR_REGISTERS / 8;
template <typename T>
constexpr long TILE_COLUMNS = TILE_VECTORS * LANES<T>;
// Tasks and scratch memory are planned in strips of columns, which are the same on every machine.
template <typename T>
constexpr long STRIP = 256 / sizeof(T);
constexpr long BLOCK_ROWS = 48, PAGE_BYTES = 4096;
template <typename T>
constexpr long BLOCK_DEPTH = 1024 / sizeof(T);

template <typename T>
struct Matrix {
  T* data;
  long down, across;

  INLINE Matrix from(long row, long column) const {
    return {data + row * down + column * across, down, across};
  }
};

// `batch` is a rank, and then for each dimension, innermost first, its size and ARRAYS strides.
template <int ARRAYS>
INLINE void locate(long (&offsets)[ARRAYS], const long* batch, long item) {
  for (const long* dim = batch + 1; dim < batch + 1 + batch[0] * (ARRAYS + 1); dim += ARRAYS + 1) {
    for (int array = 0; array < ARRAYS; ++array) offsets[array] += item % dim[0] * dim[1 + array];
    item /= dim[0];
  }
}

// The lanes of `a` and `b` in turn, from lane FIRST of each.
template <typename T, int FIRST, int... LANE>
INLINE Vec<T> interleave(Vec<T> a, Vec<T> b) {
  if constexpr (sizeof...(LANE) < LANES<T>) {
    return interleave<T, FIRST, LANE..., sizeof...(LANE)>(a, b);
  } else {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (FIRST + LANE / 2 + LANE % 2 * LANES<T>)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){(FIRST + LANE / 2 + LANE % 2 * LANES<T>)...});
#endif
  }
}

template <typename T>
__attribute__((noinline)) void transpose_square(T* out, long out_stride, const T* in,
                                                long in_stride) {
  constexpr int SIZE = LANES<T>;
  Vec<T> rows[2][SIZE];
#pragma GCC unroll 16
  for (int row = 0; row < SIZE; ++row) rows[0][row] = load(in + row * in_stride);
  constexpr int ROUNDS = __builtin_ctz(SIZE);
#pragma GCC unroll 4
  for (int round = 0; round < ROUNDS; ++round) {
    const Vec<T>* before = rows[round % 2];
#pragma GCC unroll 8
    for (int row = 0; row < SIZE / 2; ++row) {
      const Vec<T> a = before[row], b = before[row + SIZE / 2];
      rows[1 - round % 2][2 * row] = interleave<T, 0>(a, b);
      rows[1 - round % 2][2 * row + 1] = interleave<T, SIZE / 2>(a, b);
    }
  }
#pragma GCC unroll 16
  for (int row = 0; row < SIZE; ++row) store(out + row * out_stride, rows[ROUNDS % 2][row]);
}

// One panel. Its last vector is filled up with zeros.
template <typename T>
void pack_panel(T* out, Matrix<const T> in, long depth, long columns) {
  constexpr long WIDTH = TILE_COLUMNS<T>;
  const long whole = columns - columns % LANES<T>;
  long done = 0;  // rows of the whole vectors
  if (in.across == 1) {
    for (; done < depth; ++done)
      for (long j = 0; j < whole; j += LANES<T>)
        store(out + done * WIDTH + j, load(in.from(done, j).data));
  } else if (in.down == 1) {
    done = depth - depth % LANES<T>;
    for (long j = 0; j < whole; j += LANES<T>)
      for (long k = 0; k < done; k += LANES<T>)
        transpose_square(out + k * WIDTH + j, WIDTH, in.from(k, j).data, in.across);
  }
  for (long k = whole < columns ? 0 : done; k < depth; ++k) {
    if (whole < columns) store(out + k * WIDTH + whole, Vec<T>{});
    for (long j = k < done ? whole : 0; j < columns; ++j) out[k * WIDTH + j] = *in.from(k, j).data;
  }
}

// The rows of `out`, `right` and `addend` are contiguous. `addend` may be null, or be `out`.
template <typename T>
struct Operands {
  Matrix<T> out;
  Matrix<const T> left, right, addend;
};

template <typename T>
__attribute__((noinline)) void finish_edge(const Operands<T>& at, Matrix<T> sums, long rows,
                                           long columns) {
  for (long i = 0; i < rows; ++i) {
    T* out = at.out.from(i, 0).data;
    const T* sum = sums.from(i, 0).data;
    const T* addend = at.addend.data ? at.addend.from(i, 0).data : nullptr;
    long j = 0;
    for (; j + LANES<T> <= columns; j += LANES<T>)
      store(out + j, addend ? load(sum + j) + load(addend + j) : load(sum + j));
    for (; j < columns; ++j) out[j] = addend ? sum[j] + addend[j] : sum[j];
  }
}

// Rows past `rows` repeat the first, and are dropped. So are columns past `columns`.
template <typename T, int ROWS, int VECTORS>
__attribute__((noinline)) void tile(const Operands<T>& at, long rows, long depth, long columns) {
  Vec<T> sums[ROWS][VECTORS];
  long starts[ROWS];
#pragma GCC unroll 8
  for (int i = 0; i < ROWS; ++i) {
    starts[i] = i < rows ? i * at.left.down : 0;
#pragma GCC unroll 4
    for (int j = 0; j < VECTORS; ++j) sums[i][j] = Vec<T>{};
  }
  if (depth > BLOCK_DEPTH<T> / 2)  // a sign of a large product, whose result is not in the cache
    for (long i = 0; i < rows; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < VECTORS; ++j)
        __builtin_prefetch(at.out.from(i, 0).data + j * LANES<T>, 1);
  const T *left = at.left.data, *right = at.right.data;
  const long left_step = at.left.across, right_step = at.right.down;
  long remaining = depth;
  do {
    Vec<T> row[VECTORS];
#pragma GCC unroll 4
    for (int j = 0; j < VECTORS; ++j) row[j] = load(right + j * LANES<T>);
#pragma GCC unroll 8
    for (int i = 0; i < ROWS; ++i) {
      const T factor = left[starts[i]];
#pragma GCC unroll 4
      for (int j = 0; j < VECTORS; ++j) sums[i][j] += factor * row[j];
    }
    left += left_step, right += right_step;
  } while (--remaining);

  constexpr int WIDTH = VECTORS * LANES<T>;
  T spare[ROWS * WIDTH];
  const bool is_whole = rows == ROWS && columns == WIDTH;
  if (const T* addend = is_whole ? at.addend.data : nullptr) {
#pragma GCC unroll 8
    for (int i = 0; i < ROWS; ++i, addend += at.addend.down)
#pragma GCC unroll 4
      for (int j = 0; j < VECTORS; ++j) sums[i][j] += load(addend + j * LANES<T>);
  }
  T* out = is_whole ? at.out.data : spare;
  const long out_step = is_whole ? at.out.down : WIDTH;
#pragma GCC unroll 8
  for (int i = 0; i < ROWS; ++i, out += out_step)
#pragma GCC unroll 4
    for (int j = 0; j < VECTORS; ++j) store(out + j * LANES<T>, sums[i][j]);
  if (!is_whole) finish_edge(at, Matrix<T>{spare, WIDTH, 1}, rows, columns);
}

// One row of tiles. A panel of `right` starts `panel_step` elements after the one before.
template <typename T, int ROWS>
INLINE void tiles(Operands<T> at, long rows, long depth, long columns, long panel_step) {
  for (long vectors = (columns + LANES<T> - 1) / LANES<T>; vectors;) {
    const long taken = vectors >= TILE_VECTORS ? TILE_VECTORS : smaller(vectors, 2L);
    const long width = smaller(taken * LANES<T>, columns);
    if (taken == TILE_VECTORS)
      tile<T, ROWS, TILE_VECTORS>(at, rows, depth, width);
    else if (taken == 2)
      tile<T, ROWS, 2>(at, rows, depth, width);
    else
      tile<T, ROWS, 1>(at, rows, depth, width);
    at.right.data += taken == TILE_VECTORS ? panel_step : width;
    at.out.data += width;
    if (at.addend.data) at.addend.data += width;
    vectors -= taken, columns -= width;
  }
}

// The columns of a large transposed `left` are pages apart, which defeats caches and prefetchers.
template <typename T>
INLINE Matrix<const T> gather_rows(T* room, Matrix<const T> left, long rows, long depth) {
  for (long k = 0; k < depth; ++k) {
    const T* column = left.from(0, k).data;
    long i = 0;
    for (; i + LANES<T> <= rows; i += LANES<T>) {
      __builtin_prefetch(column + 16 * left.across + i);
      store(room + k * BLOCK_ROWS + i, load(column + i));
    }
    for (; i < rows; ++i) room[k * BLOCK_ROWS + i] = column[i];
  }
  return {room, 1, BLOCK_ROWS};
}

// A block of `right` stays in the second-level cache while all the rows of `left` pass it.
template <typename T>
__attribute__((noinline)) void multiply(const Operands<T>& whole, long rows, long depth,
                                        long columns, long panel_step) {
  alignas(64) T room[BLOCK_ROWS * BLOCK_DEPTH<T>];
  const long blocks = (depth + BLOCK_DEPTH<T> - 1) / BLOCK_DEPTH<T>;
  const long block_depth = (depth + blocks - 1) / blocks;
  const bool gathers = whole.left.down == 1 && whole.left.across * sizeof(T) >= PAGE_BYTES;
  for (long k = 0; k < depth; k += block_depth) {
    const long count = smaller(block_depth, depth - k);
    const Matrix<const T> addend =
        k ? Matrix<const T>{whole.out.data, whole.out.down, 1} : whole.addend;
    for (long first = 0; first < rows; first += BLOCK_ROWS) {
      const long height = smaller(BLOCK_ROWS, rows - first);
      Matrix<const T> left = whole.left.from(first, k);
      if (gathers) left = gather_rows(room, left, height, count);
      for (long i = 0, taken; i < height; i += taken) {
        const Operands<T> at{whole.out.from(first + i, 0), left.from(i, 0), whole.right.from(k, 0),
                             addend.data ? addend.from(first + i, 0) : addend};
        taken = height - i == 8 ? 4 : smaller<long>(TILE_ROWS, height - i);
        if (taken > 4)
          tiles<T, TILE_ROWS>(at, taken, count, columns, panel_step);
        else if (taken > 1)
          tiles<T, 4>(at, taken, count, columns, panel_step);
        else
          tiles<T, 1>(at, taken, count, columns, panel_step);
      }
    }
  }
}

// Lays matrices of `depth` rows out for `product`, in `depth` times whole strips of elements each.
// A task is one strip of one matrix.
template <typename T>
void pack(long begin, long end, T* out, const T* in, long depth, long columns, long down,
          long across, const long* batch) {
  const long strips = (columns + STRIP<T> - 1) / STRIP<T>;
  for (long task = begin; task < end; ++task) {
    long offset[1] = {};
    locate(offset, batch, task / strips);
    const long first = task % strips * STRIP<T>, width = smaller(STRIP<T>, columns - first);
    for (long j = 0; j < width; j += TILE_COLUMNS<T>)
      pack_panel(out + (task * STRIP<T> + j) * depth,
                 Matrix<const T>{in + offset[0], down, across}.from(0, first + j), depth,
                 smaller(TILE_COLUMNS<T>, width - j));
  }
}

// out[j][i] = in[i][j], for contiguous matrices. A task is 16 columns of `in`.
template <typename T>
void transpose(long begin, long end, T* out, const T* in, long rows, long columns) {
  const long last = smaller(16 * end, columns);
  for (long first = 16 * begin; first < last; first += LANES<T>) {
    const long width = smaller<long>(LANES<T>, last - first);
    long i = 0;
    for (; width == LANES<T> && i + LANES<T> <= rows; i += LANES<T>)
      transpose_square(out + first * rows + i, rows, in + i * columns + first, columns);
    for (; i < rows; ++i)
      for (long j = first; j < first + width; ++j) out[j * rows + i] = in[i * columns + j];
  }
}

struct Problem {
  long rows, depth, columns;
  long task_rows, task_columns;  // the latter in whole strips
  long out_down, left_down, left_across, addend_down;
  long right_down;  // -1 if it is packed. If not, its rows are contiguous whole vectors
};

// Tasks go down the rows first, then across the columns, then through the batch.
template <typename T>
void product(long begin, long end, T* out, const T* left, const T* right, const T* addend,
             const long* words, const long* batch) {
  const Problem& p = *reinterpret_cast<const Problem*>(words);
  const long high = (p.rows + p.task_rows - 1) / p.task_rows;
  const long wide = (p.columns + p.task_columns - 1) / p.task_columns;
  const bool is_packed = p.right_down < 0;
  const long right_across = is_packed ? p.depth : 1;
  for (long task = begin, taken; task < end; task += taken) {
    taken = smaller(high - task % high, end - task);
    const long row = task % high * p.task_rows, column = task / high % wide * p.task_columns;
    long offsets[4] = {};
    locate(offsets, batch, task / high / wide);
    const Operands<T> at{
        Matrix<T>{out + offsets[0], p.out_down, 1}.from(row, column),
        Matrix<const T>{left + offsets[1], p.left_down, p.left_across}.from(row, 0),
        {right + offsets[2] + column * right_across, is_packed ? TILE_COLUMNS<T> : p.right_down, 1},
        addend ? Matrix<const T>{addend + offsets[3], p.addend_down, 1}.from(row, column)
               : Matrix<const T>{}};
    multiply(at, smaller(taken * p.task_rows, p.rows - row), p.depth,
             smaller(p.task_columns, p.columns - column), TILE_COLUMNS<T> * right_across);
  }
}

// For a `right` of very few columns, given as contiguous rows. The rows of `left` are contiguous
// too, so vectors run along the sums. A task is four rows.
template <typename T>
void dots(long begin, long end, T* out, const T* left, const T* right, const T* addend, long rows,
          long depth, long columns, long out_down, long left_down, long addend_down) {
  constexpr int ROWS = 4;
  const long whole = depth - depth % LANES<T>;
  for (long first = begin * ROWS; first < end * ROWS; first += ROWS) {
    const long height = smaller<long>(ROWS, rows - first);
    const T* starts[ROWS];
#pragma GCC unroll 4
    for (int i = 0; i < ROWS; ++i) starts[i] = left + (first + (i < height ? i : 0)) * left_down;
    for (long j = 0; j < columns; ++j) {
      const T* column = right + j * depth;
      Vec<T> sums[ROWS] = {};
      for (long block = 0; block < whole; block += BLOCK_DEPTH<T> * LANES<T>) {
        Vec<T> parts[ROWS] = {};  // one long chain of additions would lose accuracy
        const long last = smaller(block + BLOCK_DEPTH<T> * LANES<T>, whole);
        for (long k = block; k < last; k += LANES<T>)
#pragma GCC unroll 4
          for (int i = 0; i < ROWS; ++i) parts[i] += load(starts[i] + k) * load(column + k);
#pragma GCC unroll 4
        for (int i = 0; i < ROWS; ++i) sums[i] += parts[i];
      }
#pragma GCC unroll 4
      for (int i = 0; i < ROWS; ++i) {
        if (i >= height) break;
        T sum = sum_lanes(sums[i]);
        for (long k = whole; k < depth; ++k) sum += starts[i][k] * column[k];
        out[(first + i) * out_down + j] =
            addend ? sum + addend[(first + i) * addend_down + j] : sum;
      }
    }
  }
}

}  // namespace gemm
