// The running maximum of a pooling window.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

// The first of equal values wins, and NaN beats everything.
template <class T>
struct Contest {
  Vector<T> best;
  Vector<T> winner;

  PYNET_INLINE void enter(Vector<T> value, Vector<T> number) {
    winner = value > best ? number : winner;
    best = value > best ? value : best;
    best = value != value ? value : best;
  }
};

}  // namespace pynet::PYNET_ISA
