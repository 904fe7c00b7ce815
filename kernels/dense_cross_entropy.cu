// loss = -sum(share * log_softmax(logits)) for each line of classes, where a class's share is its
// weight times its smoothed probability. Target holds probabilities, or is long long for labels.
// If forward `reduces`, which takes labels, `losses` gets a tally for each block instead.
// grad_logits = grad * (mass * softmax(logits) - share), where mass is the sum of the shares.
#include "fault.cuh"
#include "lines.cuh"
#include "surprise.cuh"

template <typename Target>
constexpr bool IS_LABEL = is_same<Target, long long>;

template <typename Real>
struct Shares {
  const Real* __restrict__ weight;  // null for ones
  Real kept, spread;

  __device__ Shares(const Real* weight, Real smoothing, long long classes)
      : weight(weight), kept(1 - smoothing), spread(smoothing / classes) {}

  __device__ Real smoothed(Real probability) const { return probability * kept + spread; }
  __device__ Real weight_of(long long index) const { return weight ? weight[index] : 1; }

  template <int WIDTH, typename Row>
  __device__ Pack<Real, WIDTH> weights_at(const Row& row, int at) const {
    if (!Row::HAS_ENDS && weight) return load_pack<WIDTH>(weight + row.column(at));
    return make_pack<Real, WIDTH>(
        [&](int lane) { return row.holds(at + lane) ? weight_of(row.column(at + lane)) : 0; });
  }
};

// The weight of a class that a label leaves out may be infinite, as one over a count of zero is.
template <typename Target, typename Real>
__device__ Real share_of(Real probability, Real weight) {
  return IS_LABEL<Target> && probability == 0 ? 0 : probability * weight;
}

// A pack of logits with its probabilities. Labels have none.
template <typename T, typename Target, int WIDTH>
struct Operands {
  using Item = Pair<Stored<T, WIDTH>, Stored<Target, WIDTH>>;

  template <typename Row>
  __device__ static auto load(const Row& row, const T* logits, const Target* target, int at) {
    return pair(row.load(logits, at, -infinity<float>()), row.load(target, at));
  }
  __device__ static accumulator_t<T> probability(const Item& item, int lane, bool) {
    return convert<accumulator_t<T>>(item.second[lane]);
  }
};

template <typename T, int WIDTH>
struct Operands<T, long long, WIDTH> {
  using Item = Pair<Stored<T, WIDTH>, bool>;

  template <typename Row>
  __device__ static auto load(const Row& row, const T* logits, const long long*, int at) {
    return pair(row.load(logits, at, -infinity<float>()), false);
  }
  __device__ static accumulator_t<T> probability(const Item&, int, bool is_label) {
    return is_label;
  }
};

// Along each row. row_passes.cuh gives the launch shape.
template <typename T, typename Target, int WIDTH, int HELD, int FIT>
__global__ void __launch_bounds__(
    256, is_half<T> && (FIT == RAGGED || FIT == SHIFTED || FIT == ODD_TILED) ? 3 : ANY_BLOCKS)
    dense_cross_entropy_forward(accumulator_t<T>* __restrict__ losses, bool reduces,
                                accumulator_t<T>* __restrict__ largest,
                                accumulator_t<T>* __restrict__ log_sum,
                                accumulator_t<T>* __restrict__ mass, const T* __restrict__ logits,
                                const Target* __restrict__ target,
                                const accumulator_t<T>* __restrict__ weight, long long ignore_index,
                                accumulator_t<T> smoothing, Fault fault, Starts logits_starts,
                                Starts target_starts, void* summaries, Rows rows) {
  using Real = accumulator_t<T>;
  using Given = Operands<T, Target, WIDTH>;
  using Item = typename Given::Item;
  const Shares<Real> shares(weight, smoothing, rows.columns);
  Row<Item, WIDTH, HELD, FIT> row(rows, this_row());
  long long label = 0;
  if constexpr (IS_LABEL<Target>) label = row.exists ? target[row.index] : 0;
  const int label_at = row.position_of(label);
  logits = row.in(logits, logits_starts);
  if constexpr (!IS_LABEL<Target>) target = row.in(target, target_starts);
  const auto read = [&](int at) { return Given::load(row, logits, target, at); };
  const auto terms = row.template summarize<Surprise<Real>>(
      summaries, read, [&](auto& terms, const Item& item, int at) {
        const auto x = widen_pack(item.first);
        const auto weights = shares.template weights_at<WIDTH>(row, at);
        terms.absorb(x);
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) {
          const Real own = Given::probability(item, lane, at + lane == label_at);
          if (row.holds(at + lane))
            terms.template count<IS_LABEL<Target>>(x[lane], shares.smoothed(own), weights[lane]);
        }
      });
  if (rows.pass == SUMMARIZE) return;
  Pack<Real, 2> tally = {};
  if (row.leads()) {
    if (!IS_LABEL<Target> || (label != ignore_index && fault.admits(label, rows.columns)))
      tally = {terms.mass * log(terms.sum) + terms.below, shares.weight_of(label)};
    if (!reduces) losses[row.index] = tally[0];
    mass[row.index] = terms.mass;
    largest[row.index] = terms.largest, log_sum[row.index] = log(terms.sum);
  }
  if (IS_LABEL<Target> && reduces) leave_tally(losses, tally);
}

// It takes one MAP pass.
template <typename T, typename Target, int WIDTH, int HELD, int FIT>
__global__ void __launch_bounds__(256, 3)
    dense_cross_entropy_backward(T* __restrict__ grad_logits,
                                 const accumulator_t<T>* __restrict__ grad, long long grad_stride,
                                 const accumulator_t<T>* __restrict__ largest,
                                 const accumulator_t<T>* __restrict__ log_sum,
                                 const accumulator_t<T>* __restrict__ mass,
                                 const T* __restrict__ logits, const Target* __restrict__ target,
                                 const accumulator_t<T>* __restrict__ weight,
                                 long long ignore_index, accumulator_t<T> smoothing,
                                 Starts logits_starts, Starts target_starts, Rows rows) {
  using Real = accumulator_t<T>;
  using Given = Operands<T, Target, WIDTH>;
  using Item = typename Given::Item;
  const Shares<Real> shares(weight, smoothing, rows.columns);
  Row<Item, WIDTH, HELD, FIT> row(rows, this_row());
  const long long index = row.nearest();
  long long label = 0;
  if constexpr (IS_LABEL<Target>) label = target[index];
  const bool counts = !IS_LABEL<Target> || label != ignore_index;
  const int label_at = row.position_of(label);
  logits = row.in(logits, logits_starts);
  if constexpr (!IS_LABEL<Target>) target = row.in(target, target_starts);
  const Real scale = grad[index * grad_stride], total = mass[index];
  const Real shift = largest[index], normalizer = log_sum[index];
  row.map([&](int at) { return Given::load(row, logits, target, at); },
          [&](const Item& item, int at, int) {
            const auto weights = shares.template weights_at<WIDTH>(row, at);
            row.store(grad_logits, at, [&](int lane) {
              const Real chance = exp_for<T>(widen(item.first[lane]) - shift - normalizer);
              const Real own = Given::probability(item, lane, at + lane == label_at);
              const Real share = share_of<Target>(shares.smoothed(own), weights[lane]);
              return counts ? scale * (total * chance - share) : 0;
            });
          });
  row.flush(grad_logits);
}

// Lines of classes, which the threads along y share.
template <typename T, typename Target, int WIDTH, bool ODD>
struct ClassLines : Lines<WIDTH, ODD> {
  using Real = accumulator_t<T>;
  Pack<long long, WIDTH> labels = {};

  __device__ ClassLines(const Target* target, long long count, long long classes, long long inner)
      : Lines<WIDTH, ODD>(count, classes, inner) {
    if constexpr (IS_LABEL<Target>)
      if (this->steps) labels = this->read_each(target);
  }

  // Calls visit(class, logits, smoothed probabilities, weight) for this thread's classes.
  template <typename Visit>
  __device__ void each(const T* logits, const Target* target, const Shares<Real>& shares,
                       Visit visit) const {
    const auto load = [&](long long index) {
      if constexpr (IS_LABEL<Target>)
        return pair(this->load(logits, index), false);
      else
        return pair(this->load(logits, index), this->load(target, index));
    };
    const auto probabilities = [&](const auto& loaded, long long index) {
      if constexpr (IS_LABEL<Target>)
        return make_pack<Real, WIDTH>([&](int lane) { return Real(labels[lane] == index); });
      else
        return this->own(loaded, index);
    };
    for_each_loaded(0LL + threadIdx.y, this->steps, blockDim.y, load,
                    [&](const auto& loaded, long long index) {
                      const auto given = probabilities(loaded.second, index);
                      const auto smoothed = make_pack<Real, WIDTH>(
                          [&](int lane) { return shares.smoothed(convert<Real>(given[lane])); });
                      const auto x = widen_pack(this->own(loaded.first, index));
                      visit(index, x, smoothed, shares.weight_of(index));
                    });
  }
};

// Stores the sum of the tallies of the threads with threadIdx.y == 0, which are a power of two. The
// whole block must call it, and need not be whole warps.
template <typename Real>
__device__ void leave_tally_of_lines(Real* tallies, Pack<Real, 2> tally) {
  __shared__ Pack<Real, 2> of_thread[MIDDLE_THREADS];
  const int thread = thread_in_block();
  for (int half = blockDim.x / 2; half; half /= 2) {
    if (thread >= half && thread < 2 * half) of_thread[thread] = tally;
    __syncthreads();
    if (thread < half) tally = tally + of_thread[thread + half];
  }
  if (thread == 0) store_pack(tallies + 2LL * blockIdx.x, tally);
}

template <typename T, typename Target, int WIDTH, bool ODD>
__global__ void __launch_bounds__(MIDDLE_THREADS, ODD ? 2 : (WIDTH == 1 ? 4 : ANY_BLOCKS))
    dense_cross_entropy_middle_forward(
        accumulator_t<T>* __restrict__ losses, bool reduces, accumulator_t<T>* __restrict__ largest,
        accumulator_t<T>* __restrict__ log_sum, accumulator_t<T>* __restrict__ mass,
        const T* __restrict__ logits, const Target* __restrict__ target,
        const accumulator_t<T>* __restrict__ weight, long long ignore_index,
        accumulator_t<T> smoothing, Fault fault, long long count, long long classes,
        long long inner) {
  using Real = accumulator_t<T>;
  using Reals = Pack<Real, WIDTH>;
  const ClassLines<T, Target, WIDTH, ODD> lines(target, count, classes, inner);
  const Shares<Real> shares(weight, smoothing, classes);
  // Without smoothing only the label's weight counts, so it is read once, at the end.
  const bool is_one_hot = IS_LABEL<Target> && smoothing == 0;
  Surprise<Real> terms[WIDTH];
  lines.each(logits, target, {is_one_hot ? nullptr : weight, smoothing, classes},
             [&](long long, const Reals& x, const Reals& smoothed, Real own_weight) {
#pragma unroll
               for (int lane = 0; lane < WIDTH; ++lane) {
                 terms[lane].absorb(Pack<Real, 1>{x[lane]});
                 terms[lane].template count<IS_LABEL<Target>>(x[lane], smoothed[lane], own_weight);
               }
             });
  const auto pack = [](auto value) { return make_pack<Real, WIDTH>(value); };
  const Reals top = column_combine<MIDDLE_THREADS>(
      pack([&](int lane) { return terms[lane].largest; }), [&](const Reals& a, const Reals& b) {
        return pack([&](int n) { return fmax(a[n], b[n]); });
      });
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) terms[lane].rise_to(top[lane]);
  const auto total = [&](auto value) { return column_sum<MIDDLE_THREADS>(pack(value)); };
  const Reals sums = total([&](int lane) { return terms[lane].sum; });
  Reals masses = total([&](int lane) { return terms[lane].mass; });
  const Reals belows = total([&](int lane) { return terms[lane].below; });
  Pack<Real, 2> tally = {};
  if (threadIdx.y == 0 && lines.steps) {
    const Reals logs = pack([&](int lane) { return log(sums[lane]); });
    const Reals own = pack([&](int lane) -> Real {
      const long long label = lines.labels[lane];
      if (IS_LABEL<Target> && (label == ignore_index || !fault.admits(label, classes))) return 0;
      const Real share = IS_LABEL<Target> ? shares.weight_of(label) : 1;
      const Real factor = is_one_hot ? share : 1;
      const Real loss = factor * (masses[lane] * logs[lane] + belows[lane]);
      masses[lane] *= factor;
      if (lines.owns(lane)) tally = tally + Pack<Real, 2>{loss, share};
      return loss;
    });
    if (!reduces) lines.write_each(losses, own);
    lines.write_each(largest, top);
    lines.write_each(log_sum, logs);
    lines.write_each(mass, masses);
  }
  if (IS_LABEL<Target> && reduces) leave_tally_of_lines(losses, tally);
}

template <typename T, typename Target, int WIDTH, bool ODD>
__global__ void __launch_bounds__(MIDDLE_THREADS, ODD ? 2 : ANY_BLOCKS)
    dense_cross_entropy_middle_backward(
        T* __restrict__ grad_logits, const accumulator_t<T>* __restrict__ grad,
        long long grad_stride, const accumulator_t<T>* __restrict__ largest,
        const accumulator_t<T>* __restrict__ log_sum, const accumulator_t<T>* __restrict__ mass,
        const T* __restrict__ logits, const Target* __restrict__ target,
        const accumulator_t<T>* __restrict__ weight, long long ignore_index,
        accumulator_t<T> smoothing, long long count, long long classes, long long inner) {
  using Real = accumulator_t<T>;
  using Reals = Pack<Real, WIDTH>;
  const ClassLines<T, Target, WIDTH, ODD> lines(target, count, classes, inner);
  if (!lines.steps) return;
  const Reals scale =
      grad_stride ? lines.read_each(grad) : make_pack<Real, WIDTH>([&](int) { return *grad; });
  const Reals shift = lines.read_each(largest);
  const Reals normalizer = lines.read_each(log_sum);
  const Reals total = lines.read_each(mass);
  const auto emit = [&](long long index, const Reals& x, const Reals& smoothed, Real own_weight) {
    const auto slopes = make_pack<T, WIDTH>([&](int lane) {
      const Real chance = exp_for<T>(x[lane] - shift[lane] - normalizer[lane]);
      const bool counts = !IS_LABEL<Target> || lines.labels[lane] != ignore_index;
      const Real share = share_of<Target>(smoothed[lane], own_weight);
      return counts ? scale[lane] * (total[lane] * chance - share) : 0;
    });
    lines.store(grad_logits, index, slopes);
  };
  lines.each(logits, target, {weight, smoothing, classes}, emit);
}
