// One tile of a product's output while it is in registers: how it starts, and how it is finished.
#pragma once

#include "kernels/product.h"
#include "simd/math.h"

namespace pynet::PYNET_ISA {

template <class T, int Rows, int Vectors>
struct Sums {
  static constexpr int lanes = kLanes<T>;

  PYNET_INLINE Sums(const Product<T>& product, Index first_row, Range own_columns)
      : p(product), row(first_row), columns(own_columns) {
    if (p.resume) {
      for_each([&](auto& sum, Index at, int) { sum = load(p.c + at); });
    } else if (p.bias) {
      for_each([&](auto& sum, Index, int v) { sum = load(p.bias + columns.begin + v * lanes); });
    } else {
      for_each([](auto& sum, Index, int) { sum = Vector<T>{}; });
    }
    if (p.upcoming) for_each([&](auto&, Index at, int) { __builtin_prefetch(p.upcoming + at, 1); });
  }

  PYNET_INLINE void finish() {
    if (p.relu) for_each([](auto& sum, Index, int) { sum = relu(sum); });
    if (p.relu_mask) {
      for_each(
          [&](auto& sum, Index at, int) { sum = load(p.relu_mask + at) > 0 ? sum : Vector<T>{}; });
    }
    T* const c = p.c;
    const Index last_lanes = columns.end - columns.begin - (Vectors - 1) * lanes;
    const auto write = [&](Vector<T> sum, Index at, int v) __attribute__((always_inline)) {
      store(c + at, sum, v + 1 < Vectors ? lanes : last_lanes);
    };
    if (p.add) {
      for_each([&](auto& sum, Index at, int v) { write(sum + load(c + at), at, v); });
    } else {
      for_each(write);
    }
  }

  // Calls visit(sum, its offset in c, the number of its vector).
  template <class Visit>
  PYNET_INLINE void for_each(Visit visit) {
    PYNET_UNROLL for (int r = 0; r < Rows; ++r) {
      const Index start = p.c_rows[row + r] + columns.begin;
      PYNET_UNROLL for (int v = 0; v < Vectors; ++v) visit(values[r][v], start + v * lanes, v);
    }
  }

  const Product<T>& p;
  const Index row;
  const Range columns;
  Vector<T> values[Rows][Vectors];
};

}  // namespace pynet::PYNET_ISA
