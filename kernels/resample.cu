// Resizes the middle of a contiguous (outer, length, inner) array, or the last two dimensions.
#include "filters.cuh"
#include "layout.cuh"
#include "sizes.cuh"
#include "staging.cuh"

// The weights of an antialiasing filter do not add up to one by themselves.
template <typename Real, typename Index, bool CUBIC>
__global__ void resample_totals(Real* __restrict__ totals, Index old_length, Index new_length,
                                Real step) {
  const Filter<CUBIC, true, Real, Index> filter{old_length, new_length, step, 0.5, nullptr};
  for_each_item<Index>(new_length, [&](Index index) {
    Real total = 0;
    filter.for_each_tap(index, 0, old_length, [&](Index, Real weight) { total += weight; });
    totals[index] = total;
  });
}

// A thread computes results that share their weights: an aligned pack of WIDTH along `inner`, in
// each of LINES neighbours along `outer`.
template <typename In, typename Out, typename Index, bool CUBIC, bool ANTIALIASED, bool TRANSPOSED,
          int LINES, int WIDTH>
__global__ void resample(Out* __restrict__ out, const In* __restrict__ input, Index outer,
                         Index old_length, Index new_length, Index inner, accumulator_t<In> step,
                         accumulator_t<In> centre, const accumulator_t<In>* __restrict__ totals) {
  using Real = accumulator_t<In>;
  const Filter<CUBIC, ANTIALIASED, Real, Index> filter{old_length, new_length, step, centre,
                                                       totals};
  const Index read = TRANSPOSED ? new_length : old_length;
  const Index written = TRANSPOSED ? old_length : new_length;
  const Index columns = inner / WIDTH;
  const Index groups = (outer + LINES - 1) / LINES;
  for_each_item<Index>(groups * written * columns, [&](Index item) {
    const Index row = item / columns, group = row / written, index = row - group * written;
    const Index column = (item - row * columns) * WIDTH;
    const Index line = group * LINES;
    Blend<Real, LINES, WIDTH, Index> blend(min(outer - line, Index(LINES)), read * inner);
    filter.template for_each_source<TRANSPOSED>(index, [&](Index place, Real weight) {
      blend.template add<true>(input + (line * read + place) * inner + column, weight);
    });
    blend.template store<true>(out + (line * written + index) * inner + column, written * inner);
  });
}

// A block makes a `band` of the rows of one plane, or all those of a `group` of planes.
struct Bands {
  Size<int> band, columns;
  Size<int> threads_per_row;  // when blending rows
  int group, rows, read_rows, read_columns;
  int most_taps;  // that a row blends
};

// A block stages the rows that it reads, and blends along one axis and then the other in shared
// memory. The axis of the columns cannot be read in packs, so ROWS_FIRST is for rows that shrink.
// The rows that get blended are whole aligned packs of WIDTH, and a thread takes PACKS of them.
template <typename In, typename Out, bool CUBIC, bool ANTIALIASED, bool TRANSPOSED, bool ROWS_FIRST,
          int PACKS, int WIDTH>
__global__ void resample_planes(Out* __restrict__ out, const In* __restrict__ input,
                                long long planes, Bands sizes, accumulator_t<In> centre,
                                accumulator_t<In> row_step, accumulator_t<In> column_step,
                                const accumulator_t<In>* __restrict__ row_totals,
                                const accumulator_t<In>* __restrict__ column_totals) {
  using Real = accumulator_t<In>;
  using Tap = Pair<int, Real>;
  const auto filter = [&](int read, int made, Real step, const Real* totals) {
    return Filter<CUBIC, ANTIALIASED, Real, int>{TRANSPOSED ? made : read, TRANSPOSED ? read : made,
                                                 step, centre, totals};
  };
  const unsigned bands = sizes.band.into(sizes.rows + sizes.band - 1);
  const long long plane = (long long)(blockIdx.x / bands) * sizes.group;
  const int top = blockIdx.x % bands * sizes.band, band = min(int(sizes.band), sizes.rows - top);
  const int group = min(planes - plane, (long long)sizes.group), made_rows = group * band;

  // All columns share the weights of a row, so those are worked out once.
  Staging staging;
  Tap* const taps = staging.scratch<Tap>(band * sizes.most_taps);
  int* const counts = staging.scratch<int>(band);
  __shared__ int first, end;  // of the rows that are read, in each plane
  if (!threadIdx.x) first = sizes.read_rows, end = 0;
  __syncthreads();
  for (int row = threadIdx.x; row < band; row += blockDim.x) {
    Tap* const own = taps + row * sizes.most_taps;
    int count = 0;
    filter(sizes.read_rows, sizes.rows, row_step, row_totals)
        .template for_each_source<TRANSPOSED>(
            top + row, [&](int source, Real weight) { own[count++] = {source, weight}; });
    counts[row] = count;
    if (count) atomicMin(&first, own[0].first), atomicMax(&end, own[count - 1].first + 1);
  }
  __syncthreads();

  const int read_rows = end ? (group - 1) * sizes.read_rows + end - first : 0;
  const long long start = (plane * sizes.read_rows + first) * sizes.read_columns;
  const int read = read_rows * sizes.read_columns, made = made_rows * sizes.columns;
  const In* const staged = staging.stage(input + start, 0, read).data;
  Real* const halfway = staging.scratch<Real>(ROWS_FIRST ? made_rows * sizes.read_columns
                                                         : read_rows * sizes.columns);
  out += (plane * sizes.rows + top) * sizes.columns;

  constexpr bool IS_DIRECT = !ROWS_FIRST && WIDTH > 1;
  const auto results = staging.reserve(out, 0, IS_DIRECT ? 0 : made);

  const auto blend_rows = [&](auto* to, const auto* from, int columns) {
    const Size<int> threads = sizes.threads_per_row;
#pragma unroll 1
    for (int item = threadIdx.x; item < made_rows * threads; item += blockDim.x) {
      const int line = threads.into(item), pack = item - line * threads;
      const int own = sizes.band.into(line), row = line - own * sizes.band;
      const int origin = (own * sizes.read_rows - first) * columns + pack * WIDTH;
      const int packs = threads.into(columns / WIDTH - pack + threads - 1);
      Blend<Real, PACKS, WIDTH, int> blend(packs, threads * WIDTH);
#pragma unroll 1
      for (int at = row * sizes.most_taps, last = at + counts[row]; at < last; ++at)
        blend.template add<false>(from + (origin + taps[at].first * columns), taps[at].second);
      blend.template store<IS_DIRECT>(to + (line * columns + pack * WIDTH), threads * WIDTH);
    }
  };
  const auto blend_columns = [&](auto* to, const auto* from, int rows) {
    constexpr int ROWS = 8;
    const auto across = filter(sizes.read_columns, sizes.columns, column_step, column_totals);
    const int items = (rows + ROWS - 1) / ROWS * sizes.columns;
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      const int team = sizes.columns.into(item), column = item - team * sizes.columns;
      const int row = team * ROWS;
      Blend<Real, ROWS, 1, int> blend(rows - row, sizes.read_columns);
      across.template for_each_source<TRANSPOSED>(column, [&](int source, Real weight) {
        blend.template add<false>(from + (row * sizes.read_columns + source), weight);
      });
      blend.template store<false>(to + (row * sizes.columns + column), sizes.columns);
    }
  };

  finish_copies();
  if constexpr (ROWS_FIRST) {
    blend_rows(halfway, staged, sizes.read_columns);
    __syncthreads();
    blend_columns(results.data, halfway, made_rows);
  } else {
    blend_columns(halfway, staged, read_rows);
    __syncthreads();
    blend_rows(IS_DIRECT ? out : results.data, halfway, sizes.columns);
  }
  if (IS_DIRECT) return;
  __syncthreads();
  Staging::write(out, results, made);
}
