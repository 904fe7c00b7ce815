// What each optimizer does to one element. CUDA and the compiler's C++ share this file, and
// _backends/cpu/optimizers.py says the same in NumPy.
//
// A rule is made from its settings and the number of the step. It is then applied to a parameter,
// its gradient and its STATES running values: numbers, or on the CPU vectors of them.
// A decay such as beta2 arrives as its rate, 1 - beta2, of which a float keeps more digits.

enum Setting { LR, WEIGHT_DECAY, OWN_SETTINGS };

// Turns a gradient into that of what is minimized, with the penalty on the weights.
template <typename Real>
struct Objective {
  Real sign, penalty;

  template <typename V>
  __device__ V gradient(V param, V grad) const {
    return penalty == 0 ? sign * grad : sign * grad + penalty * param;
  }
};

// The first gradient becomes the velocity without being damped.
template <typename Real, bool MOMENTUM, bool NESTEROV, bool FIRST>
struct SGD {
  static constexpr int STATES = MOMENTUM;
  static constexpr bool PENALIZES = true;
  Real lr, momentum, undamped;

  __device__ SGD(const Real* settings, Real)
      : lr(settings[LR]), momentum(settings[OWN_SETTINGS]), undamped(settings[OWN_SETTINGS + 1]) {}

  template <typename V>
  __device__ void apply(V& param, V grad, V* state) const {
    if constexpr (MOMENTUM) {
      const V velocity = state[0] = FIRST ? grad : momentum * state[0] + undamped * grad;
      grad = NESTEROV ? grad + momentum * velocity : velocity;
    }
    param -= lr * grad;
  }
};

template <typename Real, bool AMSGRAD, bool DECOUPLED>
struct Adam {
  static constexpr int STATES = 2 + AMSGRAD;
  static constexpr bool PENALIZES = !DECOUPLED;
  Real mean_rate, square_rate, eps, step_size, shrink;

  // 1 - (1 - rate)^step, without the cancellation.
  __device__ static Real bias(Real rate, Real step) { return -expm1(step * log1p(-rate)); }

  __device__ Adam(const Real* settings, Real step)
      : mean_rate(settings[OWN_SETTINGS]), square_rate(settings[OWN_SETTINGS + 1]) {
    const Real root_bias = sqrt(bias(square_rate, step));
    eps = settings[OWN_SETTINGS + 2] * root_bias;
    if (eps == 0) eps = settings[OWN_SETTINGS + 2];  // the product of a tiny one is flushed
    step_size = settings[LR] * root_bias / bias(mean_rate, step);
    shrink = DECOUPLED ? 1 - settings[LR] * settings[WEIGHT_DECAY] : 1;
  }

  template <typename V>
  __device__ void apply(V& param, V grad, V* state) const {
    const V mean = state[0] += mean_rate * (grad - state[0]);
    V square = state[1] = (1 - square_rate) * state[1] + square_rate * grad * grad;
    if constexpr (AMSGRAD) square = state[2] = state[2] > square ? state[2] : square;
    param = shrink * param - step_size * mean / (sqrt(square) + eps);
  }
};

template <typename Real, bool CENTERED, bool MOMENTUM>
struct RMSprop {
  static constexpr int STATES = 1 + CENTERED + MOMENTUM;
  static constexpr bool PENALIZES = true;
  Real lr, rate, eps, momentum;

  __device__ RMSprop(const Real* settings, Real)
      : lr(settings[LR]),
        rate(settings[OWN_SETTINGS]),
        eps(settings[OWN_SETTINGS + 1]),
        momentum(settings[OWN_SETTINGS + 2]) {}

  template <typename V>
  __device__ void apply(V& param, V grad, V* state) const {
    V square = state[0] = (1 - rate) * state[0] + rate * grad * grad;
    if constexpr (CENTERED) {
      const V mean = state[1] += rate * (grad - state[1]);
      square -= mean * mean;
    }
    V direction = grad / (sqrt(square) + eps);
    if constexpr (MOMENTUM)
      direction = state[STATES - 1] = momentum * state[STATES - 1] + direction;
    param -= lr * direction;
  }
};

template <typename Real>
struct Adagrad {
  static constexpr int STATES = 1;
  static constexpr bool PENALIZES = true;
  Real lr, eps;

  __device__ Adagrad(const Real* settings, Real step)
      : lr(settings[LR] / (1 + (step - 1) * settings[OWN_SETTINGS])),
        eps(settings[OWN_SETTINGS + 1]) {}

  template <typename V>
  __device__ void apply(V& param, V grad, V* state) const {
    state[0] += grad * grad;
    param -= lr * (grad / (sqrt(state[0]) + eps));
  }
};

template <typename Real>
struct Adadelta {
  static constexpr int STATES = 2;
  static constexpr bool PENALIZES = true;
  Real lr, rate, eps;

  __device__ Adadelta(const Real* settings, Real)
      : lr(settings[LR]), rate(settings[OWN_SETTINGS]), eps(settings[OWN_SETTINGS + 1]) {}

  template <typename V>
  __device__ void apply(V& param, V grad, V* state) const {
    state[0] = (1 - rate) * state[0] + rate * grad * grad;
    const V direction = sqrt(state[1] + eps) / sqrt(state[0] + eps) * grad;
    state[1] = (1 - rate) * state[1] + rate * direction * direction;
    param -= lr * direction;
  }
};
