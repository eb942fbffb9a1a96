// Matrix transposition through registers.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

// The first square of a matrix. Inlining it drops the tests at its edges where it is whole.
template <class T>
PYNET_INLINE void transpose_tile(const T* from, Index from_stride, T* to, Index to_stride,
                                 Index rows, Index columns) {
  Vector<T> square[kLanes<T>]{};
  PYNET_UNROLL for (int r = 0; r < kLanes<T>; ++r, from += from_stride) {
    if (r < rows) square[r] = load(from);
  }
  transpose_square(square);
  PYNET_UNROLL for (int r = 0; r < kLanes<T>; ++r, to += to_stride) {
    if (r < columns) store(to, square[r], rows);
  }
}

// to[j × to_stride + i] = from[i × from_stride + j], for i < rows and j < columns.
template <class T>
void transpose(const T* from, Index from_stride, T* to, Index to_stride, Index rows,
               Index columns) {
  constexpr int lanes = kLanes<T>;
  for (Index i = 0; i < rows; i += lanes) {
    for (Index j = 0; j < columns; j += lanes) {
      const T* const source = from + i * from_stride + j;
      T* const target = to + j * to_stride + i;
      if (i + lanes <= rows && j + lanes <= columns) {
        transpose_tile(source, from_stride, target, to_stride, lanes, lanes);
      } else {
        transpose_tile(source, from_stride, target, to_stride, rows - i, columns - j);
      }
    }
  }
}

}  // namespace pynet::PYNET_ISA
