#include "runtime/threads.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace pynet {
namespace {

// Denormals slow arithmetic many times over, and an optimizer's averages decay into them. The mode
// is put back so that it never reaches NumPy or other users of the same threads.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(read()) { write(saved_ | kFlush); }
  ~FlushDenormals() { write(saved_); }

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t kFlush = 0x8040;  // flush to zero, denormals are zero
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr std::uint64_t kFlush = 1 << 24;
  static std::uint64_t read() {
    std::uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif
  std::uint64_t saved_;
};

void relax() {
#ifdef __x86_64__
  _mm_pause();
#else
  asm volatile("yield");
#endif
}

#if defined(_OPENMP) && defined(__linux__)
// Told to bind threads, OpenMP starts every team at its first place, so those of several threads or
// MPI ranks crowd onto the same cores. A team takes the cores of the process instead: those of its
// main thread, which pynet/_affinity.py keeps unbound. Without binding, this does nothing.
class ProcessCores {
 public:
  ProcessCores()
      : binds_(omp_get_num_places() > 0 &&
               sched_getaffinity(getpid(), sizeof cores_, &cores_) == 0) {}

  int count_or(int otherwise) const { return binds_ ? CPU_COUNT(&cores_) : otherwise; }

  void unbind_this_thread() const {
    cpu_set_t own;
    if (binds_ && sched_getaffinity(0, sizeof own, &own) == 0 && !CPU_EQUAL(&own, &cores_)) {
      sched_setaffinity(0, sizeof cores_, &cores_);
    }
  }

 private:
  cpu_set_t cores_;
  bool binds_;
};
#else
struct ProcessCores {
  int count_or(int otherwise) const { return otherwise; }
  void unbind_this_thread() const {}
};
#endif

}  // namespace

#ifdef _OPENMP
int openmp_threads() {
  // OpenMP's default is the cores that it saw as it was loaded. That is too few if PyTorch loaded
  // it in a thread that another copy had bound, and too many if its places leave some out.
  static const int seen = omp_get_num_procs();
  static const int given = std::getenv("OMP_NUM_THREADS") ? seen : ProcessCores().count_or(seen);
  const int allowed = omp_get_max_threads();
  return std::min(allowed == seen ? given : allowed, omp_get_thread_limit());
}
bool has_openmp() { return true; }
#else
int openmp_threads() { return 1; }
bool has_openmp() { return false; }
#endif

void prepare_for_fork() {
#ifdef _LIBGOMP_OMP_LOCK_DEFINED
  // A child inherits libgomp's pool but not its threads, and would wait for them for ever.
  pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif
}

void run_team([[maybe_unused]] int threads, const std::function<void(int, int)>& work) {
#ifdef _OPENMP
  if (threads > 1) {
    const ProcessCores cores;
#pragma omp parallel num_threads(threads)
    {
      cores.unbind_this_thread();
      const FlushDenormals flush;
      work(omp_get_thread_num(), omp_get_num_threads());
    }
    return;
  }
#endif
  const FlushDenormals flush;
  work(0, 1);
}

bool Barrier::wait(int size, const std::atomic<bool>& flag) {
  if (size == 1) return flag.load(std::memory_order_relaxed);
  const std::uint32_t round = round_.load(std::memory_order_relaxed);
  if (arrived_.fetch_add(1, std::memory_order_acq_rel) == size - 1) {
    const bool reading = flag.load(std::memory_order_relaxed);
    arrived_.store(0, std::memory_order_relaxed);
    round_.store((round | 1) + 1 + reading);
    if (sleepers_.load() > 0) round_.notify_all();
    return reading;
  }
  const auto waiting = [&] { return round_.load(std::memory_order_acquire) == round; };
  // Most waits end within a few microseconds. After that, offer the core to a thread that lacks
  // one; sleep only once the wait dwarfs the cost of waking.
  for (int spin = 0; spin < 128 && waiting(); ++spin) relax();
  if (waiting()) {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::microseconds(500);
    while (waiting() && Clock::now() < deadline) std::this_thread::yield();
  }
  if (waiting()) {
    ++sleepers_;
    round_.wait(round);
    --sleepers_;
  }
  return round_.load(std::memory_order_acquire) & 1;
}

}  // namespace pynet
