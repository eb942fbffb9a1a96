// Matrix transposition through registers.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

// The first square of a matrix. Inlining it drops the tests at its edges where it is whole.
template <class T>
PYNET_INLINE void transpose_tile(const T* from, Index from_step, T* to, Index to_step, Index rows,
                                 Index columns) {
  Vector<T> square[kLanes<T>]{};
  PYNET_UNROLL for (int r = 0; r < kLanes<T>; ++r, from += from_step) {
    if (r < rows) square[r] = load(from);
  }
  transpose_square(square);
  PYNET_UNROLL for (int r = 0; r < kLanes<T>; ++r, to += to_step) {
    if (r < columns) store(to, square[r], rows);
  }
}

// to[j × to_step + i] = from[i × from_step + j], for i < rows and j < columns.
template <class T>
void transpose(const T* from, Index from_step, T* to, Index to_step, Index rows, Index columns) {
  constexpr int lanes = kLanes<T>;
  for (Index i = 0; i < rows; i += lanes) {
    for (Index j = 0; j < columns; j += lanes) {
      const T* const source = from + i * from_step + j;
      T* const target = to + j * to_step + i;
      if (i + lanes <= rows && j + lanes <= columns) {
        transpose_tile(source, from_step, target, to_step, lanes, lanes);
      } else {
        transpose_tile(source, from_step, target, to_step, rows - i, columns - j);
      }
    }
  }
}

}  // namespace pynet::PYNET_ISA
