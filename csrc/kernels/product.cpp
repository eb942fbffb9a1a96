#include "kernels/product.h"

#include "kernels/long_product.h"

namespace pynet::PYNET_ISA {
namespace {

// Eight rows use up the general registers that hold their addresses.
template <int Vectors>
constexpr int kTileRows = Vectors == kPanelVectors ? 6 : 8;

// Computes `rows` of one panel, which must be a multiple of Rows, a tile at a time.
template <class T, int Rows, int Vectors>
__attribute__((noinline)) void multiply_tiles(const Product<T>& p, Range rows, Range columns) {
  constexpr int lanes = kLanes<T>;
  for (Index row = rows.begin; row < rows.end; row += Rows) {
    Sums<T, Rows, Vectors> sums(p, row, columns);
    const T* a[Rows];
    PYNET_UNROLL for (int r = 0; r < Rows; ++r) a[r] = p.a + p.a_rows[row + r];
    const T* b = p.b + columns.begin;
    const Index a_stride = p.a_stride, b_stride = p.b_stride;
    for (Index segment = 0; segment < p.segments.size; ++segment) {
      Index at = p.segments.data[segment];
      for (Index left = p.depth; left > 0; --left, at += a_stride, b += b_stride) {
        Vector<T> weights[Vectors];
        PYNET_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * lanes);
        PYNET_UNROLL for (int r = 0; r < Rows; ++r) {
          const Vector<T> value = splat(a[r][at]);
          PYNET_UNROLL for (int v = 0; v < Vectors; ++v) {
            sums.values[r][v] = multiply_add(value, weights[v], sums.values[r][v]);
          }
        }
      }
    }
    sums.finish();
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
  // A short tile cannot hide the latency of its sums, so the last two split their rows evenly.
  const Index count = rows.end - rows.begin;
  const Index rest = count % most == 0 ? 0 : min(count, most + count % most);
  const Index split = rows.end - rest;
  if (split > rows.begin) multiply_tiles<T, most, Vectors>(product, {rows.begin, split}, columns);
  const Index middle = rest > most ? split + rest / 2 : split;
  if (middle > split) one_tile(split, middle);
  if (rows.end > middle) one_tile(middle, rows.end);
}

// A block is a piece of a long segment, or several short ones.
template <class T>
__attribute__((noinline)) void multiply_long(const Product<T>& p, ThreadIndex thread) {
  const Index pieces = max(divide_up(p.depth, kBlockDepth), 1);
  const Index together = max(kBlockDepth / max(p.depth, 1), 1);
  const auto factors = [&](Index block, Range rows, Range columns) {
    const Index segment = block / pieces * together, k = block % pieces * kBlockDepth;
    const Index* const starts = p.a_rows.table;
    return Product<T>{
        .depth = min(kBlockDepth, p.depth - k),
        .a = p.a + k * p.a_stride + (starts ? 0 : p.a_rows[rows.begin]),
        .a_rows = {p.a_rows.stride, starts ? starts + rows.begin : nullptr},
        .a_stride = p.a_stride,
        .segments = {p.segments.data + segment, min(together, p.segments.size - segment)},
        .b = p.b + (segment * p.depth + k) * p.b_stride + columns.begin,
        .b_stride = p.b_stride};
  };
  multiply_in_blocks(p, divide_up(p.segments.size, together) * pieces, thread, factors);
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, ThreadIndex thread) {
  if (product.needs_blocks()) return multiply_long(product, thread);
  if (thread.count == 1 && product.columns > 0 && product.columns <= kPanelColumns<T>) {
    return with_constant<kPanelVectors>(divide_up(product.columns, kLanes<T>), [&](auto width) {
      multiply_panel<T, width>(product, {0, product.rows}, {0, product.columns});
    });
  }
  Panels<T>(product.columns).for_own_blocks(product.rows, thread, [&](Range rows, Range columns) {
    with_constant<kPanelVectors>(
        divide_up(columns.end - columns.begin, kLanes<T>),
        [&](auto width) { multiply_panel<T, width>(product, rows, columns); });
  });
}

template <class T>
void multiply_around_gaps(const Product<T>& p) {
  Panels<T>(p.columns, 1).for_own_blocks(p.rows, kSingleThread, [&](Range rows, Range columns) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      Sums<T, 1, 1> sums(p, row, columns);
      Vector<T>& sum = sums.values[0][0];
      const T* b = p.b + columns.begin;
      for (Index segment = 0; segment < p.segments.size; ++segment) {
        const T* a = p.a + p.a_rows[row] + p.segments.data[segment];
        for (Index k = 0; k < p.depth; ++k, a += p.a_stride, b += p.b_stride) {
          sum = load(b) == 0 ? sum : multiply_add(splat(*a), load(b), sum);
        }
      }
      sums.finish();
    }
  });
}

template void multiply_around_gaps(const Product<float>&);
template void multiply_around_gaps(const Product<double>&);
template void multiply(const Product<float>&, ThreadIndex);
template void multiply(const Product<double>&, ThreadIndex);

}  // namespace pynet::PYNET_ISA
