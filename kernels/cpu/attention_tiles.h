// The small matrices that attention keeps on the stack, and their products.
#pragma once
#include "gemm.h"

namespace attention {

constexpr int MOST_FEATURES = 128, MOST_KEYS = 64;
template <typename T>
constexpr int QUERIES = 2 * LANES<T>;  // in a tile

// A number for each query of a tile. Softmax works on lines, so it never adds across lanes.
template <typename T>
union Line {
  Vec<T> halves[2];
  T of[QUERIES<T>];
};

template <typename T>
INLINE T* numbers(Line<T>* lines) {
  return reinterpret_cast<T*>(lines);
}
template <typename T>
INLINE const T* numbers(const Line<T>* lines) {
  return reinterpret_cast<const T*>(lines);
}

// A row for each query of a tile, with zeros up to a whole number of vectors.
template <typename T>
struct Rows {
  alignas(VECTOR_BYTES) T numbers[QUERIES<T> * MOST_FEATURES];
  long columns, stride;

  explicit Rows(long columns)
      : columns(columns), stride((columns + LANES<T> - 1) / LANES<T> * LANES<T>) {}

  // Missing rows are zeros.
  template <typename From>
  void read(const From* from, long from_stride, long count, T factor) {
    if (count < QUERIES<T> || columns < stride)
      for (long at = 0; at < QUERIES<T> * stride; at += LANES<T>) store(numbers + at, Vec<T>{});
    for (long row = 0; row < count; ++row)
      copy_row(numbers + row * stride, from + row * from_stride, factor);
  }

  void write(T* to, long to_stride, long count, const Line<T>& factors) const {
    for (long row = 0; row < count; ++row)
      copy_row(to + row * to_stride, numbers + row * stride, factors.of[row]);
  }

  template <typename From>
  INLINE void copy_row(T* to, const From* from, T factor) const {
    long column = 0;
    for (; column + LANES<T> <= columns; column += LANES<T>) {
      From piece __attribute__((vector_size(LANES<T> * sizeof(From))));
      __builtin_memcpy(&piece, from + column, sizeof piece);
      store(to + column, __builtin_convertvector(piece, Vec<T>) * factor);
    }
    for (; column < columns; ++column) to[column] = from[column] * factor;
  }
};

// Both sizes are whole numbers of vectors.
template <typename T>
__attribute__((noinline)) void transpose(T* to, const T* from, long rows, long columns) {
  for (long row = 0; row < rows; row += LANES<T>)
    for (long column = 0; column < columns; column += LANES<T>)
      gemm::transpose_square(to + column * rows + row, rows, from + row * columns + column,
                             columns);
}

template <typename T>
INLINE void to_lines(Line<T>* lines, const Rows<T>& rows) {
  transpose(numbers(lines), rows.numbers, QUERIES<T>, rows.stride);
}

template <typename T>
INLINE void to_rows(Rows<T>& rows, const Line<T>* lines) {
  transpose(rows.numbers, numbers(lines), rows.stride, QUERIES<T>);
}

// A left operand. Its elements are broadcast one by one, so any strides will do.
template <typename T>
struct Strided {
  const T* data;
  long down, across;

  Strided transposed() const { return {data, across, down}; }
};

// out (+)= left right, where `out` and `right` are WIDTH vectors wide.
template <int WIDTH, typename T>
__attribute__((noinline)) void multiply(T* out, long out_stride, Strided<T> left, const T* right,
                                        long right_stride, long rows, long depth, bool adds) {
  constexpr int HEIGHT = VECTOR_REGISTERS / 4;
  for (long first = 0; first < rows; first += HEIGHT, out += HEIGHT * out_stride) {
    const long count = rows - first;
    Vec<T> sums[HEIGHT][WIDTH];
    long offsets[HEIGHT];
#pragma GCC unroll 8
    for (int i = 0; i < HEIGHT; ++i) {
      offsets[i] = smaller<long>(i, count - 1) * left.down;
#pragma GCC unroll 2
      for (int j = 0; j < WIDTH; ++j) sums[i][j] = Vec<T>{};
    }
    const T *a = left.data + first * left.down, *b = right;
    for (long k = 0; k < depth; ++k, a += left.across, b += right_stride)
#pragma GCC unroll 8
      for (int i = 0; i < HEIGHT; ++i)
#pragma GCC unroll 2
        for (int j = 0; j < WIDTH; ++j) sums[i][j] += a[offsets[i]] * load(b + j * LANES<T>);
#pragma GCC unroll 8
    for (int i = 0; i < HEIGHT; ++i)
      if (i < count)
#pragma GCC unroll 2
        for (int j = 0; j < WIDTH; ++j) {
          T* at = out + i * out_stride + j * LANES<T>;
          store(at, adds ? load(at) + sums[i][j] : sums[i][j]);
        }
  }
}

template <typename T>
INLINE void multiply(Line<T>* out, Strided<T> left, const Line<T>* right, long rows, long depth,
                     bool adds) {
  multiply<2>(numbers(out), QUERIES<T>, left, numbers(right), QUERIES<T>, rows, depth, adds);
}

// out += weights rows, for a line of weights per key and the first `queries` rows.
template <typename T>
void add_weighted(T* out, long stride, const Line<T>* weights, const Rows<T>& rows, long keys,
                  long queries) {
  const Strided<T> left{numbers(weights), QUERIES<T>, 1};
  long column = 0;
  for (; column + 2 * LANES<T> <= rows.columns; column += 2 * LANES<T>)
    multiply<2>(out + column, stride, left, rows.numbers + column, rows.stride, keys, queries,
                true);
  for (; column < rows.columns; column += LANES<T>) {
    T rest[MOST_KEYS * LANES<T>];
    multiply<1>(rest, LANES<T>, left, rows.numbers + column, rows.stride, keys, queries, false);
    const long width = smaller<long>(LANES<T>, rows.columns - column);
    for (long key = 0; key < keys; ++key) {
      T *to = out + key * stride + column, *from = rest + key * LANES<T>;
      if (width == LANES<T>)
        store(to, load(to) + load(from));
      else
        for (long lane = 0; lane < width; ++lane) to[lane] += from[lane];
    }
  }
}

}  // namespace attention
