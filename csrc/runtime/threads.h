// Teams of threads, and how their members wait for each other.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace pynet {

// What OpenMP allows the calling thread, after its variables and affinity; 1 without OpenMP.
int openmp_threads();
bool has_openmp();

// Makes it safe to fork after threads have run. Call once.
void prepare_for_fork();

// Runs work(index, size) on up to `threads` threads, with denormals flushed to zero on each.
// OpenMP may grant fewer than asked: `size` is the actual number. Whatever OMP_PROC_BIND says,
// each thread may run on all the cores of the process.
void run_team(int threads, const std::function<void(int, int)>& work);

// Spins briefly and then sleeps, so that more threads than cores cost little.
class Barrier {
 public:
  // Waits for all `size` threads. Each gets the same reading of `flag`, taken once all have come.
  bool wait(int size, const std::atomic<bool>& flag);

 private:
  alignas(64) std::atomic<int> arrived_{0};
  std::atomic<std::uint32_t> round_{0};  // twice the number of rounds, plus the last flag
  std::atomic<int> sleepers_{0};
};

}  // namespace pynet
