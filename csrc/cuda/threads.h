// How kernels see the GPU's threads. They use nothing else of CUDA, so the tests can run them on
// the host with another version of this header.
#pragma once

#include "runtime/kernel.h"

#define PYNET_DEVICE __device__
#define PYNET_SHARED __shared__

namespace pynet::cuda {

inline constexpr int kThreads = 256;  // in a block

struct Block {
  __device__ Index number() const { return blockIdx.x; }
  __device__ Index count() const { return gridDim.x; }

  // Every thread calls work(its number), and then waits for the others.
  template <class Work>
  __device__ void each(Work work) const {
    work(static_cast<int>(threadIdx.x));
    __syncthreads();
  }
};

// What a thread keeps from one `each` to the next.
template <class T>
struct PerThread {
  __device__ T& operator[](int) { return value; }
  T value;
};

// Returns the earlier value.
__device__ inline unsigned long long atomic_minimum(unsigned long long* at,
                                                    unsigned long long value) {
  return atomicMin(at, value);
}

template <class Body>
__global__ void __launch_bounds__(kThreads) run_block(const Body body) {
  body(Block{});
}

}  // namespace pynet::cuda
