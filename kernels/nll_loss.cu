// loss = -weight[label] * input[label], for each label. `weight` may be null.
#include "fault.cuh"
#include "layout.cuh"
#include "rows.cuh"

// A grid-stride loop of whole warps. `layout` walks the labels, and the input but for its classes.
// For backward it leaves each label, or -1 if that does not count, and its weight. Then it writes
// as cross_entropy_forward does: losses and a divisor of 1, or each block's `tallies`.
template <typename T, typename Index, int RANK>
__global__ void nll_loss_forward(
    accumulator_t<T>* __restrict__ losses, accumulator_t<T>* __restrict__ tallies,
    long long* __restrict__ picked, accumulator_t<T>* __restrict__ shares,
    accumulator_t<T>* __restrict__ divisor, const T* __restrict__ input,
    const long long* __restrict__ labels, const T* __restrict__ weight, Layout<RANK, 2> layout,
    long long classes, long long class_stride, long long ignore_index, Fault fault) {
  using Real = accumulator_t<T>;
  Pack<Real, 2> tally = {};
  for_each_item<Index>(layout.count(), [&](Index item) {
    Index at[2] = {};
    layout.advance(at, item);
    const long long label = labels[at[0]];
    const bool counts = label != ignore_index && fault.admits(label, classes);
    const Real share = !counts ? 0 : weight ? widen(weight[label]) : 1;
    const Real loss = counts ? -widen(input[at[1] + label * class_stride]) * share : 0;
    picked[item] = counts ? label : -1, shares[item] = share;
    tally = tally + Pack<Real, 2>{loss, share};
    if (!tallies) losses[item] = loss;
    if (!tallies && item == 0) *divisor = 1;
  });
  if (!tallies) return;
  tally = row_sum(tally);
  if (threadIdx.x == 0) store_pack(tallies + 2LL * blockIdx.x, tally);
}

// A grid-stride loop over the labels. `grad_input` is (count / inner, classes, inner), and zeros.
template <typename T>
__global__ void nll_loss_backward(T* __restrict__ grad_input,
                                  const accumulator_t<T>* __restrict__ grad, long long grad_stride,
                                  const long long* __restrict__ picked,
                                  const accumulator_t<T>* __restrict__ shares,
                                  const accumulator_t<T>* __restrict__ divisor, long long count,
                                  long long classes, long long inner) {
  for_each_item(count, [&](long long item) {
    if (picked[item] < 0) return;
    const auto slope = -grad[item * grad_stride] / *divisor * shares[item];
    grad_input[(item / inner * classes + picked[item]) * inner + item % inner] = convert<T>(slope);
  });
}
