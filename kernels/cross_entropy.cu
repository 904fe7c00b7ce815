// loss = log(sum(exp(logits))) - logits[target], per row. rows.cuh gives the launch shape.
// Backward needs two numbers a row from forward, not the probabilities. They stay apart because
// their sum would lose the precision of large logits.
#include "fault.cuh"
#include "rows.cuh"

template <typename T, int WIDTH>
__global__ void cross_entropy_forward(accumulator_t<T>* __restrict__ losses,
                                      accumulator_t<T>* __restrict__ largest,
                                      accumulator_t<T>* __restrict__ log_sum,
                                      const T* __restrict__ logits,
                                      const long long* __restrict__ targets, long long rows,
                                      long long columns, long long ignore_index, Fault fault) {
  const long long row = this_row();
  if (row >= rows) return;
  logits += row * columns;
  const auto terms = exponentials<WIDTH>(logits, columns);
  if (threadIdx.x) return;
  const long long target = targets[row];
  const bool counts = target != ignore_index && fault.admits(target, columns);
  largest[row] = terms.largest;
  log_sum[row] = log(terms.sum);
  losses[row] = counts ? log(terms.sum) - (widen(logits[target]) - terms.largest) : 0;
}

// grad_logits = grad * (softmax(logits) - one_hot(target)); zero for rows that do not count.
template <typename T, int WIDTH>
__global__ void cross_entropy_backward(T* __restrict__ grad_logits,
                                       const accumulator_t<T>* __restrict__ grad,
                                       const T* __restrict__ logits,
                                       const long long* __restrict__ targets,
                                       const accumulator_t<T>* __restrict__ largest,
                                       const accumulator_t<T>* __restrict__ log_sum, long long rows,
                                       long long columns, long long ignore_index) {
  const long long row = this_row();
  if (row >= rows) return;
  logits += row * columns, grad_logits += row * columns;
  const long long target = targets[row];
  const bool counts = target != ignore_index && target >= 0 && target < columns;
  const auto scale = grad[row], shift = largest[row], normalizer = log_sum[row];
  for_each_column<WIDTH>(columns, [&](long long column) {
    const auto x = load_wide<WIDTH>(logits + column);
    store_each<WIDTH>(grad_logits + column, [&](int lane) {
      return counts ? scale * (exp(x[lane] - shift - normalizer) - (column + lane == target)) : 0;
    });
  });
}
