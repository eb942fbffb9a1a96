// Walks an array that is laid out with arbitrary strides.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

// The first axis is as long as the walk needs: shape[0] is never read.
struct Strided {
  Index dimensions;
  const Index* shape;
  const Index* strides;

  Index inner_stride() const { return strides[dimensions - 1]; }

  // Takes elements [first, first + count) in row-major order, as runs along the last axis. Calls
  // visit(elements done, offset of the run, length of the run).
  template <class Visit>
  PYNET_INLINE void for_runs(Index first, Index count, Visit visit) const {
    if (count == 0) return;
    const Index last = dimensions - 1;
    if (last == 0) return visit(0, first * strides[0], count);
    Index position[kMaxDimensions + 1];
    Index offset = 0;
    for (Index axis = last; axis >= 0; --axis) {
      position[axis] = axis == 0 || first == 0 ? first : first % shape[axis];
      if (axis > 0 && first > 0) first /= shape[axis];
      if (axis < last) offset += position[axis] * strides[axis];
    }
    const Index width = shape[last], row_stride = strides[last - 1];
    Index done = min(width - position[last], count);
    visit(0, offset + position[last] * strides[last], done);
    Index rows_left = last == 1 ? count : shape[last - 1] - position[last - 1];
    for (; done < count; done += width) {
      offset += row_stride;
      if (--rows_left == 0) {
        rows_left = shape[last - 1];
        offset -= rows_left * row_stride;
        for (Index axis = last - 2;; --axis) {
          offset += strides[axis];
          if (axis == 0 || ++position[axis] < shape[axis]) break;
          offset -= shape[axis] * strides[axis];
          position[axis] = 0;
        }
      }
      visit(done, offset, min(width, count - done));
    }
  }
};

// Reads the next view from a table of (offset, dimensions, shape..., strides...).
struct View : Strided {
  explicit View(const Index*& cursor)
      : Strided{cursor[1], cursor + 2, cursor + 2 + cursor[1]}, offset(cursor[0]) {
    cursor += 2 + 2 * dimensions;
  }
  Index offset;
};

}  // namespace pynet::PYNET_ISA
