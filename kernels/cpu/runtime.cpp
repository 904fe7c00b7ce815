// Runs a table of kernels, on one pool of threads.
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "entry.h"

namespace {

constexpr long MOST_THREADS = 256;
constexpr long STACK_BYTES = 8 << 20;  // kernels keep tiles there, and musl would give 128 KB
constexpr long SPINS_BEFORE_YIELDING = 1 << 10, SPINS_BEFORE_SLEEPING = 1 << 11;

template <typename T>
T peek(const T& shared) {
  return __atomic_load_n(&shared, __ATOMIC_SEQ_CST);
}
template <typename T>
void publish(T& shared, T value) {
  __atomic_store_n(&shared, value, __ATOMIC_SEQ_CST);
}
template <typename T>
bool replace(T& shared, T expected, T value) {
  return __atomic_compare_exchange_n(&shared, &expected, value, false, __ATOMIC_SEQ_CST,
                                     __ATOMIC_SEQ_CST);
}

void relax(long spins) {
  if (spins > SPINS_BEFORE_YIELDING) sched_yield();
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

// One thread's part of a kernel. The same thread gets the same part of each kernel, and so finds
// its data in its cache. If it is late, as on a busy machine, the caller does its part too.
struct alignas(128) Part {
  enum : int { DONE, OFFERED, TAKEN };
  int state;
  bool is_valid;
  Entry kernel;
  long begin, end;
  const Argument* arguments;

  bool attempt() {
    if (peek(state) != OFFERED || !replace<int>(state, OFFERED, TAKEN)) return false;
    is_valid = kernel(begin, end, arguments);
    publish<int>(state, DONE);
    return true;
  }
};

struct Pool {
  Part parts[MOST_THREADS] = {};
  long threads = 1;  // the caller is the first
  bool is_busy = false;
  int sleepers = 0;
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t offered = PTHREAD_COND_INITIALIZER;
} pool;

void* work(void* own) {
  Part& part = *static_cast<Part*>(own);
  for (long spins = 0;; ++spins) {
    if (part.attempt()) spins = 0;
    relax(spins);
    if (spins < SPINS_BEFORE_SLEEPING) continue;
    pthread_mutex_lock(&pool.lock);
    publish(pool.sleepers, pool.sleepers + 1);
    if (peek(part.state) != Part::OFFERED) pthread_cond_wait(&pool.offered, &pool.lock);
    publish(pool.sleepers, pool.sleepers - 1);
    pthread_mutex_unlock(&pool.lock);
    spins = 0;
  }
}

// Returns how many threads there are, up to `wanted`.
long start_threads(long wanted) {
  if (pool.threads < wanted) {
    sigset_t all, before;  // signals are for Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (pthread_t thread; pool.threads < wanted && pool.threads < MOST_THREADS; ++pool.threads) {
      if (pthread_create(&thread, &attributes, work, &pool.parts[pool.threads])) break;
      pthread_detach(thread);
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  return pool.threads < wanted ? pool.threads : wanted;
}

bool share(Entry kernel, long tasks, long threads, const Argument* arguments) {
  threads = start_threads(threads);
  for (long thread = 1; thread < threads; ++thread) {
    Part& part = pool.parts[thread];
    part.kernel = kernel, part.arguments = arguments;
    part.begin = tasks * thread / threads, part.end = tasks * (thread + 1) / threads;
    publish<int>(part.state, Part::OFFERED);
  }
  if (peek(pool.sleepers)) {
    pthread_mutex_lock(&pool.lock);
    pthread_cond_broadcast(&pool.offered);
    pthread_mutex_unlock(&pool.lock);
  }
  bool is_valid = kernel(0, tasks / threads, arguments);
  for (long thread = 1; thread < threads; ++thread) pool.parts[thread].attempt();
  for (long thread = 1; thread < threads; ++thread) {
    for (long spins = 0; peek(pool.parts[thread].state) != Part::DONE; ++spins) relax(spins);
    is_valid &= pool.parts[thread].is_valid;
  }
  return is_valid;
}

// The child of a fork inherits no threads.
const int forgets_threads = pthread_atfork(nullptr, nullptr, [] { pool = Pool(); });

}  // namespace

// A launch in the table is: entry point, tasks, most threads, argument count, and for each argument
// a kind and a value. Kind 0 is an integer, 1 a double, and 2 + n an offset into array n.
// `arrays` is a Python tuple of ndarrays. Returns the position of the launch that failed, or -1.
EXPORT long run(const long* table, long launches, const char* arrays, long array_count,
                long items_offset, long data_offset, long threads) {
  long bases[array_count];
  for (long array = 0; array < array_count; ++array) {
    const char* object = reinterpret_cast<const char* const*>(arrays + items_offset)[array];
    bases[array] = *reinterpret_cast<const long*>(object + data_offset);
  }
  // If another thread of the program has the pool, this one works alone.
  const bool has_pool = threads > 1 && replace(pool.is_busy, false, true);
  long failed = -1;
  for (long launch = 0; launch < launches && failed < 0; ++launch) {
    const Entry kernel = reinterpret_cast<Entry>(table[0]);
    const long tasks = table[1], useful = table[2] < threads ? table[2] : threads, count = table[3];
    Argument arguments[count + 1];
    table += 4;
    for (long position = 0; position < count; ++position, table += 2) {
      const long kind = table[0], value = table[1];
      const double real = kind == 1 ? __builtin_bit_cast(double, value) : double(value);
      arguments[position] = {kind > 1 ? bases[kind - 2] + value : kind ? long(real) : value, real};
    }
    const bool is_shared = has_pool && useful > 1;
    if (!(is_shared ? share(kernel, tasks, useful, arguments) : kernel(0, tasks, arguments)))
      failed = launch;
  }
  if (has_pool) publish(pool.is_busy, false);
  return failed;
}
