// Matrix transposition through registers.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

// to[j × to_step + i] = from[i × from_step + j], for i < rows and j < columns.
template <class T>
void transpose(const T* from, Index from_step, T* to, Index to_step, Index rows, Index columns) {
  constexpr int lanes = kLanes<T>;
  for (Index i = 0; i < rows; i += lanes) {
    for (Index j = 0; j < columns; j += lanes) {
      Vector<T> square[lanes];
      PYNET_UNROLL for (int r = 0; r < lanes; ++r) {
        square[r] = load(from + min(i + r, rows - 1) * from_step + j);
      }
      transpose_square(square);
      PYNET_UNROLL for (int r = 0; r < lanes; ++r) {
        if (j + r < columns) store(to + (j + r) * to_step + i, square[r], rows - i);
      }
    }
  }
}

}  // namespace pynet::PYNET_ISA
