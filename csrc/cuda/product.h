// The tiled matrix product behind dense layers and convolutions, forward and backward.
//
// A `Problem` has the Shape of its products, gives their factors by a(matrix, row, k) and
// b(matrix, k, column), and takes each sum by finish(matrix, row, column, sum). So patches of
// images are never copied out. The order of each sum depends only on the shape.
#pragma once

#include "cuda/elementary.h"
#include "cuda/site.h"

namespace pynet::cuda {

struct Shape {
  Index matrices, rows, columns, depth;

  PYNET_INLINE Index outputs() const { return matrices * rows * columns; }
};

// The operands that follow the factors: [bias], [ReLU mask], output.
template <class T>
struct Epilogue {
  static Epilogue of(const Site& site) {
    const bool has_bias = site.integer("bias"), has_relu_gradient = site.integer("relu_gradient");
    return {has_bias ? site.operand<T>(2) : nullptr,
            has_relu_gradient ? site.operand<T>(2 + has_bias) : nullptr,
            site.operand<T>(2 + has_bias + has_relu_gradient), site.integer("relu") != 0};
  }

  PYNET_DEVICE void write(Index at, Index column, T sum) const {
    if (bias) sum += bias[column];
    output[at] = relu_mask && !(relu_mask[at] > 0) ? 0 : rectifies ? relu(sum) : sum;
  }

  const T *bias, *relu_mask;
  T* output;
  bool rectifies;
};

inline constexpr int kTile = 64;       // the rows and the columns of a block's outputs
inline constexpr int kTileDepth = 16;  // and what it holds of the factors at a time
inline constexpr int kSide = 16;       // its threads form a square
inline constexpr int kOwn = kTile / kSide;
static_assert(kSide * kSide == kThreads);

// Split-K: a product whose depth is cut into parts, so that few outputs still occupy the GPU.
template <class T, class Problem>
struct Parts {
  PYNET_DEVICE Index edge(Index part) const { return problem.shape.depth * part / parts; }

  PYNET_DEVICE void finish(Index part, Index matrix, Index row, Index column, T sum) const {
    const Shape& shape = problem.shape;
    if (parts == 1) return problem.finish(matrix, row, column, sum);
    partial[((part * shape.matrices + matrix) * shape.rows + row) * shape.columns + column] = sum;
  }

  Problem problem;
  Index parts;
  T* partial;
};

template <class T, class Problem>
struct ByTiles : Parts<T, Problem> {
  struct Sums {
    T values[kOwn][kOwn];
  };

  PYNET_DEVICE void operator()(Block block) const {
    const Shape& shape = this->problem.shape;
    const Index across = divide_up(shape.columns, kTile), down = divide_up(shape.rows, kTile);
    const Index tiles = this->parts * shape.matrices * down * across;
    for (Index tile = block.number(); tile < tiles; tile += block.count()) {
      const Index stack = tile / across / down;
      run_tile(block, stack / shape.matrices, stack % shape.matrices, tile / across % down * kTile,
               tile % across * kTile);
    }
  }

  PYNET_DEVICE void run_tile(Block block, Index part, Index matrix, Index top, Index left) const {
    const Problem& p = this->problem;
    // The extra column spreads the writes of a warp over the banks.
    PYNET_SHARED T a[kTileDepth][kTile + 1], b[kTileDepth][kTile];
    PerThread<Sums> sums{};
    const Index end = this->edge(part + 1);
    for (Index start = this->edge(part); start < end; start += kTileDepth) {
      block.each([&](int thread) {
        for (int i = thread; i < kTile * kTileDepth; i += kThreads) {
          const Index row = top + i / kTileDepth, k = start + i % kTileDepth;
          a[i % kTileDepth][i / kTileDepth] =
              row < p.shape.rows && k < end ? p.a(matrix, row, k) : 0;
        }
        for (int i = thread; i < kTile * kTileDepth; i += kThreads) {
          const Index column = left + i % kTile, k = start + i / kTile;
          b[i / kTile][i % kTile] =
              column < p.shape.columns && k < end ? p.b(matrix, k, column) : 0;
        }
      });
      block.each([&](int thread) {
        for (int k = 0; k < kTileDepth; ++k) {
          for_own(sums[thread], thread,
                  [&](T& sum, int i, int j) { sum = multiply_add(a[k][i], b[k][j], sum); });
        }
      });
    }
    block.each([&](int thread) {
      for_own(sums[thread], thread, [&](T sum, int i, int j) {
        if (top + i >= p.shape.rows || left + j >= p.shape.columns) return;
        this->finish(part, matrix, top + i, left + j, sum);
      });
    });
  }

  // Calls visit(sum, its row in the tile, its column) for a thread's sums.
  template <class Visit>
  static PYNET_DEVICE void for_own(Sums& sums, int thread, Visit visit) {
#pragma unroll
    for (int i = 0; i < kOwn * kOwn; ++i) {
      visit(sums.values[i / kOwn][i % kOwn], thread / kSide + i / kOwn * kSide,
            thread % kSide + i % kOwn * kSide);
    }
  }
};

// For products that would leave most of a tile empty: a thread for each part of each output.
template <class T, class Problem>
struct ByOutputs : Parts<T, Problem> {
  PYNET_DEVICE void operator()(Index i) const {
    const Problem& p = this->problem;
    const Index column = i % p.shape.columns, row = i / p.shape.columns % p.shape.rows;
    const Index stack = i / p.shape.columns / p.shape.rows;
    const Index matrix = stack % p.shape.matrices, part = stack / p.shape.matrices;
    T sum = 0;
    for (Index k = this->edge(part), end = this->edge(part + 1); k < end; ++k) {
      sum = multiply_add(p.a(matrix, row, k), p.b(matrix, k, column), sum);
    }
    this->finish(part, matrix, row, column, sum);
  }
};

template <class T, class Problem>
struct AddParts : Parts<T, Problem> {
  PYNET_DEVICE void operator()(Index i) const {
    const Shape& shape = this->problem.shape;
    CompensatedSum<T> sum;
    for (Index part = 0; part < this->parts; ++part)
      sum.add(this->partial[part * shape.outputs() + i]);
    this->problem.finish(i / shape.columns / shape.rows, i / shape.columns % shape.rows,
                         i % shape.columns, sum.value);
  }
};

template <class T, class Problem>
void multiply(const Site& site, const Problem& problem) {
  constexpr Index kBusyBlocks = 256, kLeastPartDepth = 256, kLeastOutputsOfATile = 256;
  const Shape& shape = problem.shape;
  if (shape.outputs() == 0) return;
  const Index tiles =
      shape.matrices * divide_up(shape.rows, kTile) * divide_up(shape.columns, kTile);
  const bool by_tiles = shape.outputs() >= kLeastOutputsOfATile * tiles;
  const Index blocks = by_tiles ? tiles : divide_up(shape.outputs(), kThreads);
  const Index count =
      std::max<Index>({std::min(kBusyBlocks / blocks, shape.depth / kLeastPartDepth),
                       divide_up(shape.depth, kLongestChain), 1});
  const Parts<T, Problem> parts{problem, count,
                                count > 1 ? site.allocate<T>(count * shape.outputs()) : nullptr};
  if (by_tiles) {
    site.launch(count * tiles, ByTiles<T, Problem>{parts});
  } else {
    site.for_each(count * shape.outputs(), ByOutputs<T, Problem>{parts});
  }
  if (count > 1) site.for_each(shape.outputs(), AddParts<T, Problem>{parts});
}

}  // namespace pynet::cuda
