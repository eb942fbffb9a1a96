#include "kernels/product.h"

#include "simd/math.h"

namespace pynet::PYNET_ISA {
namespace {

// Eight rows use up the general registers that hold their addresses.
template <int Vectors>
constexpr int kTileRows = Vectors == kPanelVectors ? 6 : 8;

// Computes `rows` of one panel, which must be a multiple of Rows, a tile at a time.
template <class T, int Rows, int Vectors>
__attribute__((noinline)) void multiply_tiles(const Product<T>& p, Range rows, Range columns) {
  constexpr int lanes = kLanes<T>;
  const Index last_lanes = columns.end - columns.begin - (Vectors - 1) * lanes;
  for (Index row = rows.begin; row < rows.end; row += Rows) {
    Vector<T> sums[Rows][Vectors];
    const auto for_each_sum = [&](auto visit) __attribute__((always_inline)) {
      PYNET_UNROLL for (int r = 0; r < Rows; ++r) {
        const Index start = p.c_rows[row + r] + columns.begin;
        PYNET_UNROLL for (int v = 0; v < Vectors; ++v) visit(sums[r][v], start + v * lanes, v);
      }
    };
    if (p.resume) {
      for_each_sum([&](auto& sum, Index at, int) { sum = load(p.c + at); });
    } else if (p.bias) {
      for_each_sum(
          [&](auto& sum, Index, int v) { sum = load(p.bias + columns.begin + v * lanes); });
    } else {
      for_each_sum([](auto& sum, Index, int) { sum = Vector<T>{}; });
    }

    if (p.upcoming)
      for_each_sum([&](auto&, Index at, int) { __builtin_prefetch(p.upcoming + at, 1); });

    const T* a[Rows];
    PYNET_UNROLL for (int r = 0; r < Rows; ++r) a[r] = p.a + p.a_rows[row + r];
    const T* b = p.b + columns.begin;
    const Index a_step = p.a_step, b_step = p.b_step;
    for (Index segment = 0; segment < p.segments.size; ++segment) {
      Index at = p.segments.data[segment];
      for (Index left = p.depth; left > 0; --left, at += a_step, b += b_step) {
        Vector<T> weights[Vectors];
        PYNET_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * lanes);
        PYNET_UNROLL for (int r = 0; r < Rows; ++r) {
          const Vector<T> value = splat(a[r][at]);
          PYNET_UNROLL for (int v = 0; v < Vectors; ++v) {
            sums[r][v] = multiply_add(value, weights[v], sums[r][v]);
          }
        }
      }
    }

    if (p.relu) for_each_sum([](auto& sum, Index, int) { sum = relu(sum); });
    if (p.gate) {
      for_each_sum(
          [&](auto& sum, Index at, int) { sum = load(p.gate + at) > 0 ? sum : Vector<T>{}; });
    }
    T* const c = p.c;
    const auto write = [&](Vector<T> sum, Index at, int v) __attribute__((always_inline)) {
      store(c + at, sum, v + 1 < Vectors ? lanes : last_lanes);
    };
    if (p.add) {
      for_each_sum([&](auto& sum, Index at, int v) { write(sum + load(c + at), at, v); });
    } else {
      for_each_sum(write);
    }
  }
}

template <class T, int Vectors>
void multiply_panel(const Product<T>& product, Range rows, Range columns) {
  constexpr int most = kTileRows<Vectors>;
  const auto one_tile = [&](Index begin, Index end) {
    with_constant<most>(end - begin, [&](auto height) {
      multiply_tiles<T, height, Vectors>(product, {begin, end}, columns);
    });
  };
  // A short tile cannot hide the latency of its sums, so the last two share their rows evenly.
  const Index count = rows.end - rows.begin;
  const Index rest = count % most == 0 ? 0 : min(count, most + count % most);
  const Index split = rows.end - rest;
  if (split > rows.begin) multiply_tiles<T, most, Vectors>(product, {rows.begin, split}, columns);
  const Index middle = rest > most ? split + rest / 2 : split;
  if (middle > split) one_tile(split, middle);
  if (rows.end > middle) one_tile(middle, rows.end);
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, Share share) {
  for_share_of_panels<T>(product.rows, product.columns, share, [&](Range rows, Range columns) {
    with_constant<kPanelVectors>(
        divide_up(columns.end - columns.begin, kLanes<T>),
        [&](auto width) { multiply_panel<T, width>(product, rows, columns); });
  });
}

template void multiply(const Product<float>&, Share);
template void multiply(const Product<double>&, Share);

}  // namespace pynet::PYNET_ISA
