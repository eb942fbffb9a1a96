// The register-tiled matrix product behind dense and convolution layers, forward and backward.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

// The widest tile, in vectors. With six rows it leaves registers for one row of b and a broadcast.
inline constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
template <class T>
inline constexpr Index kPanelColumns = kPanelVectors * kLanes<T>;

// The terms of one block of a long sum. Their rows of b take 128 KB at most, packed as a panel.
inline constexpr Index kBlockDepth = 512;

inline constexpr Index kOneSegment[] = {0};

// Where the rows of a matrix start: at a fixed stride, or wherever a table says.
struct RowOffsets {
  Index stride = 0;
  const Index* table = nullptr;

  PYNET_INLINE Index operator[](Index row) const { return table ? table[row] : row * stride; }
};

// c[i, j] = bias[j] + Σ_s Σ_k a[a_rows[i] + segments[s] + k × a_stride]
//                             × b[(s × depth + k) × b_stride + j]
//
// Free offsets into `a` let it be a transposed matrix or the patches of an image, without a copy.
// Each sum runs in that order whatever the tiling, so tiles and threads never change a result.
template <class T>
struct Product {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  const T* a = nullptr;
  RowOffsets a_rows{};
  Index a_stride = 1;
  Table segments{kOneSegment, 1};
  const T* b = nullptr;
  Index b_stride = 0;
  T* c = nullptr;
  RowOffsets c_rows{};

  const T* bias = nullptr;
  bool resume = false;  // start from c instead of the bias
  bool add = false;     // add the finished sums to c, whose rows may overlap
  bool relu = false;
  bool is_long = false;  // c sums many such products, so each must be rounded into it only once
  // The fused ReLU gradient. Laid out like c: the result is zero wherever this isn't positive.
  const T* relu_mask = nullptr;
  // Laid out like c: the weights whose gradient c is. Prefetching them for writing, a tile at a
  // time, hides cache misses that would otherwise triple the optimizer's time.
  const T* upcoming = nullptr;

  PYNET_INLINE bool needs_blocks() const {
    return std::is_same_v<T, float> && (is_long || depth * segments.size > kLongestChain);
  }

  // The output's settings for some of its rows and columns, and one range of the whole depth.
  PYNET_INLINE Product part(Range own_rows, Range panel, Range depths, Index whole_depth) const {
    const Index offset = c_rows[own_rows.begin] + panel.begin;
    const bool last = depths.end == whole_depth;
    return {.rows = own_rows.end - own_rows.begin,
            .columns = panel.end - panel.begin,
            .depth = depths.end - depths.begin,
            .c = c + offset,
            .c_rows = c_rows,
            .bias = bias ? bias + panel.begin : nullptr,
            .resume = resume || depths.begin > 0,
            .relu = relu && last,
            .relu_mask = relu_mask && last ? relu_mask + offset : nullptr,
            .upcoming = upcoming && last ? upcoming + offset : nullptr};
  }
};

template <class T>
void multiply(const Product<T>& product, ThreadIndex thread = kSingleThread);

// The same, but a zero in b leaves its term out even if a holds NaN or infinity there. It is slow.
template <class T>
void multiply_around_gaps(const Product<T>& product);

// Says whether the calls that accumulate a part of the rows add up too many terms for one chain.
// `size` counts what a call sums, such as images, each of which has that many terms.
PYNET_INLINE bool accumulates_long(const Call& call, Size size, Index terms = 1) {
  const Index parts = size.unit == Unit::slice ? resolve({1, Unit::parts}, call) : 1;
  const Unit unit = size.unit == Unit::slice ? Unit::rows : size.unit;
  return resolve({size.factor * terms, unit}, call) > kLongestChain * parts;
}

// Cuts columns into panels of at most `most` vectors, as even as whole vectors allow.
template <class T>
struct Panels {
  PYNET_INLINE explicit Panels(Index total, Index most = kPanelVectors)
      : columns(total), vectors(divide_up(total, kLanes<T>)), count(divide_up(vectors, most)) {}

  PYNET_INLINE Range operator[](Index panel) const { return {edge(panel), edge(panel + 1)}; }
  PYNET_INLINE Range around(Index column) const {
    return (*this)[((column / kLanes<T> + 1) * count - 1) / vectors];
  }

  // Calls visit(rows, columns) for each block of a product's output that this thread computes.
  template <class Visit>
  PYNET_INLINE void for_own_blocks(Index rows, ThreadIndex thread, Visit visit) const {
    for_thread_range_2d(count, rows, thread,
                        [&](Index panel, Range own_rows) { visit(own_rows, (*this)[panel]); });
  }

  Index columns, vectors, count;

 private:
  PYNET_INLINE Index edge(Index panel) const {
    if (panel == 0 || panel == count) return panel == 0 ? 0 : columns;
    const bool all_full = vectors == count * kPanelVectors;  // spares a division
    return (all_full ? panel * kPanelVectors : vectors * panel / count) * kLanes<T>;
  }
};

}  // namespace pynet::PYNET_ISA
