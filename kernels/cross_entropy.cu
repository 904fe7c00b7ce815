// loss = log(sum(exp(logits))) - logits[target], per row; the share `smoothing` of that last term
// goes to mean(logits) instead. row_passes.cuh gives the launch shape.
// Backward needs two numbers a row from forward, not the probabilities. They stay apart because
// their sum would lose the precision of large logits.
#include "fault.cuh"
#include "surprise.cuh"

// Writes each row's loss and a divisor of 1; or, given `tallies`, each block's sum of losses and
// count of rows that are not ignored.
template <typename T, int WIDTH, int HELD, int FIT>
__global__ void __launch_bounds__(256, FIT == ODD_TILED ? 4 : ANY_BLOCKS)
    cross_entropy_forward(accumulator_t<T>* __restrict__ losses,
                          accumulator_t<T>* __restrict__ tallies,
                          accumulator_t<T>* __restrict__ largest,
                          accumulator_t<T>* __restrict__ log_sum,
                          accumulator_t<T>* __restrict__ divisor, const T* __restrict__ logits,
                          Starts starts, const long long* __restrict__ targets,
                          long long ignore_index, accumulator_t<T> smoothing, Fault fault,
                          void* summaries, Rows rows) {
  using Real = accumulator_t<T>;
  Row<Stored<T, WIDTH>, WIDTH, HELD, FIT> row(rows, this_row());
  const long long target = row.exists ? targets[row.index] : ignore_index;
  const int target_at = row.position_of(target);
  logits = row.in(logits, starts);
  const Real of_each = smoothing / rows.columns;
  const auto terms = row.template summarize<Surprise<Real>>(
      summaries, [&](int at) { return row.load(logits, at, -infinity<float>()); },
      [&](auto& terms, const auto& stored, int at) {
        const auto x = widen_pack(stored);
        terms.absorb(x);
        if (smoothing == 0 && unsigned(target_at - at) >= WIDTH) return;
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) {
          const Real share = at + lane == target_at ? 1 - smoothing + of_each : of_each;
          if (row.holds(at + lane)) terms.template count<true>(x[lane], share, 1);
        }
      });
  if (rows.pass == SUMMARIZE) return;
  Pack<Real, 2> tally = {};
  if (row.leads()) {
    largest[row.index] = terms.largest, log_sum[row.index] = log(terms.sum);
    if (target != ignore_index && fault.admits(target, rows.columns))
      tally = {log(terms.sum) + terms.below, 1};
    if (!tallies) losses[row.index] = tally[0];
    if (!tallies && row.index == 0) *divisor = 1;
  }
  if (tallies) leave_tally(tallies, tally);
}

// Adds up the tallies, in one block.
template <typename Real>
__global__ void __launch_bounds__(1024)
    cross_entropy_total(Real* __restrict__ loss, Real* __restrict__ divisor,
                        const Real* __restrict__ tallies, long long count, bool mean) {
  Pack<Real, 2> total = {};
#pragma unroll 4
  for (long long at = threadIdx.x; at < count; at += blockDim.x)
    total = total + load_pack<2>(tallies + 2 * at);
  total = block_sum(total);
  if (threadIdx.x) return;
  *divisor = mean ? total[1] : 1;
  *loss = mean ? total[0] / total[1] : total[0];
}

// grad_logits = grad / divisor * (softmax(logits) - smoothed one_hot(target)); zero for rows that
// do not count. It takes one MAP pass.
template <typename T, int WIDTH, int HELD, int FIT>
__global__ void __launch_bounds__(256, 4)
    cross_entropy_backward(T* __restrict__ grad_logits, const accumulator_t<T>* __restrict__ grad,
                           long long grad_stride, const accumulator_t<T>* __restrict__ divisor,
                           const T* __restrict__ logits, Starts starts,
                           const long long* __restrict__ targets,
                           const accumulator_t<T>* __restrict__ largest,
                           const accumulator_t<T>* __restrict__ log_sum, long long ignore_index,
                           accumulator_t<T> smoothing, Rows rows) {
  Row<Stored<T, WIDTH>, WIDTH, HELD, FIT> row(rows, this_row());
  const long long index = row.nearest();
  const long long target = targets[index];
  const bool counts = target != ignore_index && target >= 0 && target < rows.columns;
  const auto scale = grad[index * grad_stride] / *divisor;
  const auto shift = largest[index], normalizer = log_sum[index];
  const auto of_others = smoothing / rows.columns, of_target = 1 - smoothing + of_others;
  const int target_at = row.position_of(target);
  logits = row.in(logits, starts);
  row.map([&](int at) { return counts ? row.load(logits, at) : decltype(row.load(logits, at)){}; },
          [&](const auto& x, int at, int) {
            row.store(grad_logits, at, [&](int lane) {
              const auto chance = exp_for<T>(widen(x[lane]) - shift - normalizer);
              return counts ? scale * (chance - (at + lane == target_at ? of_target : of_others))
                            : 0;
            });
          });
  row.flush(grad_logits);
}
