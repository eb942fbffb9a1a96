// Stands in for csrc/cuda/threads.h, so that the GPU's kernels run on the host.
#pragma once

#include <type_traits>

#include "runtime/kernel.h"

#define PYNET_DEVICE
#define PYNET_SHARED static

namespace pynet::cuda {

inline constexpr int kThreads = 256;

struct Block {
  Index number() const { return own; }
  Index count() const { return all; }

  // The threads take turns in a scrambled order, so that a kernel which needs any order goes wrong.
  template <class Work>
  void each(Work work) const {
    for (int turn = 0; turn < kThreads; ++turn) work((turn * 77 + 131) % kThreads);
  }

  Index own, all;
};

template <class T>
struct PerThread {
  T& operator[](int thread) { return values[thread]; }
  T values[kThreads];
};

inline unsigned long long atomic_minimum(unsigned long long* at, unsigned long long value) {
  const unsigned long long earlier = *at;
  *at = value < earlier ? value : earlier;
  return earlier;
}

template <class Body>
void run_block(const void* body, Block block) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 4096);  // as CUDA demands
  (*static_cast<const Body*>(body))(block);
}

}  // namespace pynet::cuda
