// Adam and AdamW on many tensors at once. Settings and step counts are read from device memory,
// so a replayed graph follows a learning-rate schedule.
#include "rows.cuh"

// The tensors of one launch, passed by value. All arrays are dense and laid out alike.
template <int CAPACITY>
struct AdamBatch {
  long long count;
  struct {
    void *parameter, *grad, *mean, *square, *max_square;  // max_square: null without AMSGrad
    float* step;
    long long size, first_block;
  } tensors[CAPACITY];
};

enum Setting { LR, BETA1, BETA2, EPS, DECAY };

template <typename Real>
struct Coefficients {
  Real step_size, correction, mean_rate, beta2, square_rate, eps, shrink, penalty;
};

// One thread per tensor: counts the step, and does in double all that does not depend on an
// element.
template <typename T, int CAPACITY>
__global__ void adam_prepare(accumulator_t<T>* __restrict__ table, AdamBatch<CAPACITY> batch,
                             const double* __restrict__ settings, bool decoupled) {
  using Real = accumulator_t<T>;
  if (threadIdx.x >= batch.count) return;
  const double step = ++*batch.tensors[threadIdx.x].step;
  reinterpret_cast<Coefficients<Real>*>(table)[threadIdx.x] = {
      Real(settings[LR] / (1 - pow(settings[BETA1], step))),
      Real(1 / sqrt(1 - pow(settings[BETA2], step))),
      Real(1 - settings[BETA1]),
      Real(settings[BETA2]),
      Real(1 - settings[BETA2]),
      Real(settings[EPS]),
      Real(decoupled ? 1 - settings[LR] * settings[DECAY] : 1),
      Real(decoupled ? 0 : settings[DECAY])};
}

template <int WIDTH, typename T, typename Real>
__device__ void update(T* parameter, const T* grad, T* mean, T* square, T* max_square,
                       const Coefficients<Real>& c, bool maximize) {
  auto p = load_wide<WIDTH>(parameter), g = load_wide<WIDTH>(grad);
  auto m = load_wide<WIDTH>(mean), v = load_wide<WIDTH>(square);
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) {
    if (maximize) g[lane] = -g[lane];
    if (c.penalty != 0) g[lane] += c.penalty * p[lane];
    m[lane] += c.mean_rate * (g[lane] - m[lane]);
    v[lane] = c.beta2 * v[lane] + c.square_rate * g[lane] * g[lane];
  }
  store_each<WIDTH>(mean, [&](int lane) { return m[lane]; });
  store_each<WIDTH>(square, [&](int lane) { return v[lane]; });
  if (max_square) {
    const auto most = load_wide<WIDTH>(max_square);
    store_each<WIDTH>(max_square, [&](int lane) {
      return v[lane] = most[lane] > v[lane] ? most[lane] : v[lane];
    });
  }
  store_each<WIDTH>(parameter, [&](int lane) {
    return p[lane] * c.shrink - c.step_size * m[lane] / (sqrt(v[lane]) * c.correction + c.eps);
  });
}

// Each block updates `chunk` elements, a multiple of WIDTH, of one tensor.
template <typename T, int WIDTH, int CAPACITY>
__global__ void adam_update(AdamBatch<CAPACITY> batch, const accumulator_t<T>* __restrict__ table,
                            long long chunk, bool maximize) {
  int index = 0;
  while (index + 1 < batch.count && batch.tensors[index + 1].first_block <= blockIdx.x) ++index;
  const auto tensor = batch.tensors[index];
  const auto coefficients = reinterpret_cast<const Coefficients<accumulator_t<T>>*>(table)[index];
  const long long start = (blockIdx.x - tensor.first_block) * chunk;
  const long long length = min(chunk, tensor.size - start), whole = length / WIDTH * WIDTH;
  const auto at = [&](void* array, long long column) {
    return array ? static_cast<T*>(array) + start + column : nullptr;
  };
  for_each_column<WIDTH>(whole, [&](long long i) {
    update<WIDTH>(at(tensor.parameter, i), at(tensor.grad, i), at(tensor.mean, i),
                  at(tensor.square, i), at(tensor.max_square, i), coefficients, maximize);
  });
  if (const long long i = whole + threadIdx.x; WIDTH > 1 && i < length)
    update<1>(at(tensor.parameter, i), at(tensor.grad, i), at(tensor.mean, i), at(tensor.square, i),
              at(tensor.max_square, i), coefficients, maximize);
}
