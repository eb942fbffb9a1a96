// Matrix products that skip zeros, of which ReLU, its gradient and dropout leave many.
#pragma once

#include "kernels/factors.h"

namespace pynet::PYNET_ISA {

inline constexpr Index kSkippingBytes = 320 << 10;  // of scratch

// Whether the product is large enough to be worth a sparsity check.
PYNET_INLINE bool may_skip(const Factor<float>& a, const Factor<float>& b) {
  return min(a.width, b.width) >= 16 && max(a.width, b.width) >= 3 * kLanes<float> + 1 &&
         a.depth >= 32 && a.width * b.width * a.depth >= 100000;
}

// Computes a thread's blocks of the product and returns true, unless neither factor has enough
// zeros. Each sum keeps its order, so it has the value that `multiply` gives it.
bool multiply_skipping_zeros(const Factor<float>& a, const Factor<float>& b,
                             const Product<float>& output, ThreadIndex thread, float* scratch);

}  // namespace pynet::PYNET_ISA
