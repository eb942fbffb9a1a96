// The two factors of a matrix product, each seen as [depth, width] with any strides.
#pragma once

#include "kernels/product.h"
#include "kernels/transpose.h"

namespace pynet::PYNET_ISA {

// Some columns of b, or rows of a.
template <class T>
struct Panel {
  const T* data;
  Index depth_stride;
  Index column_stride;

  static Panel packed(const T* data, Index width) {
    return {data, divide_up(width, kLanes<T>) * kLanes<T>, 1};
  }
  Panel at(Index k, Index column) const {
    return {data + k * depth_stride + column * column_stride, depth_stride, column_stride};
  }
  Panel transposed() const { return {data, column_stride, depth_stride}; }

  // Copies it into matrix rows that lie `stride` apart, and are whole vectors long.
  void copy_to(T* to, Index stride, Index depth, Index width) const {
    if (column_stride != 1) return transpose(data, column_stride, to, stride, width, depth);
    for (Index k = 0; k < depth; ++k) {
      for (Index i = 0; i < width; i += kLanes<T>) {
        store(to + k * stride + i, load(data + k * depth_stride + i));
      }
    }
  }

  // Copies it into consecutive, aligned memory.
  Panel pack(T* to, Index depth, Index width) const {
    const Panel result = packed(to, width);
    copy_to(to, result.depth_stride, depth, width);
    return result;
  }
};

template <class T>
struct Factor {
  Panel<T> whole;
  Index width;
  Index depth;
  bool is_packed = false;  // one of its Panels after another

  // One of its Panels, starting at depth k.
  PYNET_INLINE Panel<T> at(Index k, Range panel) const {
    if (!is_packed) return whole.at(k, panel.begin);
    return Panel<T>::packed(whole.data + panel.begin * depth, panel.end - panel.begin).at(k, 0);
  }

  // Calls visit(Panel from depth k, its columns) for the evenly spaced pieces of these columns.
  template <class Visit>
  PYNET_INLINE void for_pieces(Index k, Range columns, Visit visit) const {
    for (Index begin = columns.begin; begin < columns.end;) {
      const Range panel = is_packed ? Panels<T>(width).around(begin) : columns;
      const Index end = min(panel.end, columns.end);
      visit(at(k, panel).at(0, begin - panel.begin), Range{begin, end});
      begin = end;
    }
  }
};

// Calls visit(range) for even ranges of the depth, none longer than `most`, and at least once.
template <class Visit>
PYNET_INLINE void for_depths(Index depth, Index most, Visit visit) {
  const Index block = depth <= most ? depth : divide_up(depth, divide_up(depth, most));
  Index done = 0;
  do {
    visit(Range{done, min(done + block, depth)});
  } while ((done += block) < depth);
}

}  // namespace pynet::PYNET_ISA
