#include "kernels/product.h"

#include "kernels/sums.h"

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

}  // namespace

template <class T>
void multiply(const Product<T>& product, ThreadIndex thread) {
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

template void multiply(const Product<float>&, ThreadIndex);
template void multiply(const Product<double>&, ThreadIndex);

}  // namespace pynet::PYNET_ISA
