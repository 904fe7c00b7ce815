// The sums down each column that make the gradients of layer norm's weight and bias.
//
// Each team of a block has sums of its own, at the start of dynamic shared memory: `slots` packs
// for each thread, in planes of one cell for each thread. `Row` is that of row_passes.cuh.
#include "row_passes.cuh"

template <typename Real, int WIDTH, typename Row>
struct ParameterSums {
  using Terms = Pack<Real, 2>;  // for the weight, and for the bias
  // The columns of a cell. Rows with ends do not keep them together.
  static constexpr int RUN = sizeof(Real) == 4 && WIDTH > 1 && !Row::HAS_ENDS ? 2 : 1;
  static constexpr int CELLS = WIDTH / RUN;
  using Cell = Pack<Terms, RUN>;
  const int slots, threads = blockDim.x * blockDim.y;

  __device__ explicit ParameterSums(int slots) : slots(slots) {
#pragma unroll 1
    for (int plane = 0; plane < slots * CELLS; ++plane) cell(0, plane, thread_in_block()) = {};
  }

  // Adds terms(lane) for the columns of this thread's pack at `at`.
  template <typename GetTerms>
  __device__ void add(const Row& row, int at, int slot, GetTerms terms) const {
    constexpr int TOGETHER = CELLS < 2 ? 1 : 2;  // no load would be moved ahead of a store
#pragma unroll
    for (int first = 0; first < CELLS; first += TOGETHER) {
      Cell before[TOGETHER];
#pragma unroll
      for (int k = first; k < first + TOGETHER; ++k)
        if (row.holds(at + k)) before[k - first] = own(row.margin(), slot, k);
#pragma unroll
      for (int k = first; k < first + TOGETHER; ++k)
        if (row.holds(at + k))
          own(row.margin(), slot, k) =
              before[k - first] + make_pack<Terms, RUN>([&](int n) { return terms(k * RUN + n); });
    }
  }

  // Adds up the teams. The whole block must call this.
  __device__ void finish() const {
    combine_teams(dynamic_shared<Cell>(), slots * CELLS, [](Cell a, Cell b) { return a + b; });
  }

  // Then writes term `which` of this block's segment into `totals`, which has `length` elements.
  template <typename T>
  __device__ void write(T* totals, long long length, int which, const Rows& rows) const {
    constexpr int MOST = Row::IS_SPLIT ? SPLIT_RUN : 16 / sizeof(T);
    constexpr int COUNT = WIDTH < MOST ? WIDTH : MOST;
    const long long start = blockIdx.y * rows.segment;
    const int columns = min(rows.segment, rows.columns - start);
    for (int at = thread_in_block() * COUNT; at < columns; at += threads * COUNT) {
      const unsigned place = Row::IS_SPLIT ? unsplit(at, columns) : at;
      const int slot = place / WIDTH / blockDim.x, thread = place / WIDTH % blockDim.x;
      const auto total = [&](int lane) {
        return cell(slot, (place % WIDTH + lane) / RUN, thread)[lane % RUN][which];
      };
      store_below(length, totals, start + at, make_pack<T, COUNT>(total));
    }
  }

 private:
  __device__ Cell& cell(int slot, int number, int thread) const {
    return dynamic_shared<Cell>()[(slot * CELLS + number) * threads + thread];
  }

  // The cell for that part of this thread's pack, in a row with this margin.
  __device__ Cell& own(int margin, int slot, int number) const {
    if (!Row::HAS_ENDS) return cell(slot, number, thread_in_block());
    const int back = (margin - number + WIDTH - 1) / WIDTH, wraps = int(threadIdx.x) < back;
    return cell(slot - wraps, (number - margin) & (WIDTH - 1),
                thread_in_block() + wraps * int(blockDim.x) - back);
  }
};
