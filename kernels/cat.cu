// Joins the rows of several arrays side by side. All sizes count Units, the widest type to which
// every piece is aligned. Threads follow the result, so even narrow pieces are written coalesced.
#include "layout.cuh"

template <int CAPACITY>
struct Pieces {
  long long count;
  struct {
    long long address, row_stride, first_column;
  } piece[CAPACITY];
};

template <typename Word, int WORDS, typename Index, int CAPACITY>
__global__ void concatenate(void* __restrict__ out, long long out_stride, long long rows,
                            long long columns, const __grid_constant__ Pieces<CAPACITY> pieces) {
  using Unit = Pack<Word, WORDS>;
  for_each_item<Index>(rows * columns, [&](Index item) {
    const Index row = item / Index(columns), column = item - row * Index(columns);
    int low = 0, high = pieces.count;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      const bool is_reached = Index(pieces.piece[middle].first_column) <= column;
      low = is_reached ? middle : low;
      high = is_reached ? high : middle;
    }
    const auto& piece = pieces.piece[low];
    const long long from = row * piece.row_stride + (column - piece.first_column);
    const Unit unit = reinterpret_cast<const Unit*>(piece.address)[from];
    static_cast<Unit*>(out)[row * out_stride + column] = unit;
  });
}
