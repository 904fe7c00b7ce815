// A stable sort of each row of a contiguous (rows, length) array, and searching in sorted rows.
//
// sort_tiles orders pieces of a row in shared memory, and each launch of merge_runs then halves the
// number of runs. A run is cut after the elements that the caller wants, so top-k does little more
// than sort the tiles. Rows of runs are packed: every run is `run` long but the last.
#include "layout.cuh"

constexpr int TILE = 1024;
constexpr int MERGED_PER_THREAD = 8;

// An unsigned integer that orders as `element` does, with NaN last and the two zeros equal.
template <typename Key, typename T>
__device__ Key key_of(T element) {
  constexpr Key SIGN = Key(1) << (8 * sizeof(Key) - 1);
  const auto value = widen(element);
  if constexpr (is_real<accumulator_t<T>>) {
    Key bits;
    memcpy(&bits, &value, sizeof bits);
    const Key magnitude = bits & ~SIGN;
    return value != value ? ~Key(0) : bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
  } else {
    return Key(value) ^ SIGN;
  }
}

// A bitonic network on (key, position). A block is (lanes, tiles): the lanes share one tile of
// `tile` elements, a power of two. `keys` is null if no merge follows.
template <typename T, typename Key>
__global__ void sort_tiles(long long* __restrict__ positions, Key* __restrict__ keys,
                           const T* __restrict__ input, long long rows, long long length, int tile,
                           int run, long long packed_length, bool descending) {
  __shared__ Key all_keys[TILE];
  __shared__ int all_places[TILE];
  Key* key = all_keys + threadIdx.y * tile;
  int* place = all_places + threadIdx.y * tile;
  const long long tiles_per_row = (length + tile - 1) / tile;
  const long long number = (long long)blockIdx.x * blockDim.y + threadIdx.y;
  const long long row = number / tiles_per_row, start = number % tiles_per_row * tile;
  const int present = row < rows ? min(length - start, (long long)tile) : 0;

  // Padding has the largest key and the latest places, so it stays at the end.
  const Key flip = descending ? ~Key(0) : 0;
  for (int i = threadIdx.x; i < tile; i += blockDim.x) {
    key[i] = i < present ? key_of<Key>(input[row * length + start + i]) ^ flip : ~Key(0);
    place[i] = i;
  }
  for (int size = 2; size <= tile; size *= 2) {
    for (int distance = size / 2; distance; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < tile / 2; pair += blockDim.x) {
        const int i = 2 * pair - (pair & (distance - 1)), j = i + distance;
        const Key a = key[i], b = key[j];
        const int p = place[i], q = place[j];
        const bool ordered = a < b || (a == b && p < q), upwards = !(i & size);
        if (ordered != upwards) key[i] = b, key[j] = a, place[i] = q, place[j] = p;
      }
    }
  }
  __syncthreads();
  const long long target = row * packed_length + start / tile * run;
  for (int i = threadIdx.x; i < min(present, run); i += blockDim.x) {
    positions[target + i] = start + place[i];
    if (keys) keys[target + i] = key[i];
  }
}

// The first i in [low, high) for which before(i) is false, or else high.
template <typename Before>
__device__ long long bisect(long long low, long long high, Before before) {
  while (low < high) {
    const long long middle = (low + high) / 2;
    if (before(middle))
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

// Merges neighbouring runs. Each thread finds by bisection how many of the elements before its own
// come from the left run, and merges from there. The left run wins a tie.
template <typename Key>
__global__ void merge_runs(long long* __restrict__ merged_positions, Key* __restrict__ merged_keys,
                           const long long* __restrict__ positions, const Key* __restrict__ keys,
                           long long rows, long long length, long long run, long long merged_length,
                           long long merged_run) {
  const long long pairs = (length + 2 * run - 1) / (2 * run);
  const long long pieces = (merged_run + MERGED_PER_THREAD - 1) / MERGED_PER_THREAD;
  for_each_item(rows * pairs * pieces, [&](long long item) {
    const long long row = item / pieces / pairs, pair = item / pieces % pairs;
    const long long both = min(length - 2 * pair * run, 2 * run), end = min(both, merged_run);
    const long long first = item % pieces * MERGED_PER_THREAD;
    if (first >= end) return;
    const long long left_size = min(both, run), right_size = both - left_size;
    const long long left = row * length + 2 * pair * run, right = left + left_size;
    long long i = bisect(max(first - right_size, 0LL), min(first, left_size), [&](long long i) {
      return keys[left + i] <= keys[right + first - 1 - i];
    });
    long long j = first - i, target = row * merged_length + pair * merged_run + first;
    for (; i + j < min(first + MERGED_PER_THREAD, end); ++target) {
      const bool from_left =
          j == right_size || (i < left_size && keys[left + i] <= keys[right + j]);
      const long long source = from_left ? left + i++ : right + j++;
      merged_positions[target] = positions[source];
      if (merged_keys) merged_keys[target] = keys[source];
    }
  });
}

// Where each value belongs in its row of `sorted`. Each row serves `per_row` consecutive values.
template <typename T, typename Key>
__global__ void search_sorted(long long* __restrict__ out, const T* __restrict__ sorted,
                              const T* __restrict__ values, long long count, long long per_row,
                              long long length, bool right) {
  for_each_item(count, [&](long long item) {
    const T* row = sorted + item / per_row * length;
    const Key key = key_of<Key>(values[item]);
    out[item] = bisect(0, length, [&](long long i) {
      return right ? key_of<Key>(row[i]) <= key : key_of<Key>(row[i]) < key;
    });
  });
}
