// The register-tiled matrix product behind dense and convolution layers, forward and backward.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

// The widest tile, in vectors. With six rows it leaves registers for one row of b and a broadcast.
inline constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
template <class T>
inline constexpr Index kPanelColumns = kPanelVectors * kLanes<T>;

inline constexpr Index kOneSegment[] = {0};

// Where the rows of a matrix start: at even steps, or wherever a table says.
struct RowOffsets {
  Index step = 0;
  const Index* table = nullptr;

  PYNET_INLINE Index operator[](Index row) const { return table ? table[row] : row * step; }
};

// c[i, j] = bias[j] + Σ_s Σ_k a[a_rows[i] + segments[s] + k × a_step] × b[(s × depth + k) × b_step
// + j]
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
  Index a_step = 1;
  Table segments{kOneSegment, 1};
  const T* b = nullptr;
  Index b_step = 0;
  T* c = nullptr;
  RowOffsets c_rows{};

  const T* bias = nullptr;
  bool resume = false;  // start from c instead of the bias
  bool add = false;     // add the finished sums to c, whose rows may overlap
  bool relu = false;
  const T* gate = nullptr;  // laid out like c: the result is zero wherever this isn't positive
  // Laid out like c: the weights whose gradient c is. Taking their lines over from other cores'
  // caches a tile at a time hides a wait that would otherwise triple the optimizer's time.
  const T* upcoming = nullptr;
};

template <class T>
void multiply(const Product<T>& product, Share share = kAlone);

// Calls visit(rows, columns) for each block in one thread's share of a product's output. A block is
// at most a panel wide, and the panels are as even as whole vectors allow.
template <class T, class Visit>
PYNET_INLINE void for_share_of_panels(Index rows, Index columns, Share share, Visit visit) {
  const Index vectors = divide_up(columns, kLanes<T>);
  const Index panels = divide_up(vectors, kPanelVectors);
  const auto edge = [&](Index panel) {
    if (panel == 0 || panel == panels) return panel == 0 ? 0 : columns;
    return (vectors % kPanelVectors ? vectors * panel / panels : panel * kPanelVectors) * kLanes<T>;
  };
  for_share_of_grid(panels, rows, share, [&](Index panel, Range own_rows) {
    visit(own_rows, Range{edge(panel), edge(panel + 1)});
  });
}

}  // namespace pynet::PYNET_ISA
