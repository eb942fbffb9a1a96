// A sparse × dense product. A block of the dense factor stays in the level-1 cache, and each matrix
// row of the sparse one skips its zeros by iterating over a bit mask of its non-zeros.
#include "kernels/skipping.h"

#include "kernels/feeds.h"
#include "kernels/sums.h"

namespace pynet::PYNET_ISA {
namespace {

using Mask = std::uint64_t;

constexpr Index kFloatLanes = kLanes<float>;
constexpr int kMostVectors = kRegisters == 32 ? 16 : 12;
constexpr int kLeastVectors = 4;
constexpr Index kBlockVectors = 512;  // 32 KB at most
constexpr Index kMaskDepth = 64;
constexpr Index kBandRows = 256;  // whose sums stay in the level-2 cache between two blocks

struct Scratch {
  float block[kBlockVectors * kFloatLanes];
  float rows[kFloatLanes * kMaskDepth + kFloatLanes];
  float transposed[kBandRows * kMostVectors * kFloatLanes];
};
static_assert(sizeof(Scratch) + kSlack <= kSkippingBytes);

PYNET_INLINE Mask non_zeros(const float* row, Index depth) {
  Mask mask = 0;
  for (Index k = 0; k < depth; k += kFloatLanes)
    mask |= Mask{differences(load(row + k), Floats{})} << k;
  return mask;
}

// `kept` has a bit for each k that must not be skipped, even for a zero.
template <int Vectors>
__attribute__((noinline)) void add_rows(const Product<float>& product, Mask kept) {
  const Product<float> p = product;
  const Mask within = ~Mask{0} >> (kMaskDepth - p.depth);
  Mask next = non_zeros(p.a, p.depth);
  for (Index row = 0; row < p.rows; ++row) {
    const float* a = p.a + row * p.a_rows.stride;
    Mask mask = (next | kept) & within;
    // Computing the mask a row ahead keeps its latency off the inner loop's mispredicted exit.
    if (row + 1 < p.rows) next = non_zeros(a + p.a_rows.stride, p.depth);
    Sums<float, 1, Vectors> sums(p, row, {0, p.columns});
    for (; mask != 0; mask &= mask - 1) {
      const Index k = __builtin_ctzll(mask);
      const Floats value = splat(a[k]);
      const float* b = p.b + k * Vectors * kFloatLanes;
      asm("" : "+r"(b));  // an address with an index would slow every load down
      PYNET_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums.values[0][v] = multiply_add(value, load(b + v * kFloatLanes), sums.values[0][v]);
      }
    }
    sums.finish();
  }
}

// Computes these rows and columns of the product into `output`, which starts at their corner.
void multiply_band(const Factor<float>& sparse, const Factor<float>& dense, Range rows,
                   Range columns, const Product<float>& output, Scratch& scratch) {
  const Index width = columns.end - columns.begin, vectors = divide_up(width, kFloatLanes);
  for_depths(dense.depth, min(kMaskDepth, kBlockVectors / vectors), [&](Range depths) {
    const Index depth = depths.end - depths.begin, stride = vectors * kFloatLanes;
    dense.for_pieces(depths.begin, columns, [&](Panel<float> piece, Range own) {
      piece.copy_to(scratch.block + own.begin - columns.begin, stride, depth, own.end - own.begin);
    });
    // Zero times infinity is NaN.
    const Mask kept =
        find_non_finite(scratch.block, depth * stride) < depth * stride ? ~Mask{0} : 0;
    sparse.for_pieces(depths.begin, rows, [&](Panel<float> piece, Range own) {
      const Index group = piece.depth_stride == 1 ? kBandRows : kFloatLanes;
      for (Index row = own.begin; row < own.end; row += group) {
        const Index first = row - rows.begin, count = min(group, own.end - row);
        Panel<float> left = piece.at(0, row - own.begin).transposed();
        if (piece.depth_stride != 1) left = left.pack(scratch.rows, count, depth);
        Product<float> p = output.part({first, first + count}, {0, width}, depths, dense.depth);
        p.a = left.data, p.a_rows = {left.depth_stride}, p.b = scratch.block;
        with_constant<kMostVectors - kLeastVectors + 1>(
            vectors - kLeastVectors + 1, [&](auto n) { add_rows<n + kLeastVectors - 1>(p, kept); });
      }
    });
  });
}

// Estimates the fraction of non-zeros from some vectors, spread over the factor.
float density(const Factor<float>& factor) {
  constexpr Index kSamples = 256 / kFloatLanes;
  const bool along_depth = !factor.is_packed && factor.whole.depth_stride == 1;
  const Index length = along_depth ? factor.depth : factor.width;
  const Index rows = along_depth ? factor.width : factor.depth;
  Index found = 0;
  for (Index i = 0; i < kSamples; ++i) {
    const Index row = i * rows / kSamples,
                start = (i * 5 % kSamples) * (length / kFloatLanes) / kSamples * kFloatLanes;
    const Panel<float>& whole = factor.whole;
    const float* at = factor.is_packed
                          ? whole.data + row * length / kFloatLanes * kFloatLanes + start
                          : (along_depth ? whole.at(start, row) : whole.at(row, start)).data;
    found += __builtin_popcount(differences(load(at), Floats{}));
  }
  return static_cast<float>(found) / (kSamples * kFloatLanes);
}

// The time that skipping takes, as a fraction of the plain product's. The factors are measured.
float relative_cost(const Factor<float>& sparse, const Factor<float>& dense, bool swapped) {
  const Panels<float> panels(dense.width, kMostVectors);
  if (panels.vectors < kLeastVectors) return 1;
  const float vectors = static_cast<float>(panels.vectors) / panels.count;
  const float transposing =
      (sparse.whole.depth_stride == 1 ? 0 : 0.6f / vectors) + (swapped ? 5.0f / dense.depth : 0);
  // Narrow vectors use only a part of each cache line that a transposition touches.
  const float copying = 5.0f / sparse.width + transposing * (kFloatLanes == 16 ? 1 : 3);
  const float wait = vectors < 7 ? 7 / vectors : 1;  // fewer sums cannot hide their latency
  return (density(sparse) + 0.2f) * wait + copying;
}

}  // namespace

bool multiply_skipping_zeros(const Factor<float>& a, const Factor<float>& b,
                             const Product<float>& output, ThreadIndex thread, float* memory) {
  // With the zeros in b, the product is computed transposed, which suits only a plain output.
  const bool plain = !output.bias && !output.relu && !output.relu_mask && !output.resume;
  const float by_a = relative_cost(a, b, false), by_b = plain ? relative_cost(b, a, true) : 1;
  if (by_a >= 1 && by_b >= 1) return false;
  const bool swapped = by_b < by_a;
  const Factor<float>&sparse = swapped ? b : a, &dense = swapped ? a : b;
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  // Threads split the rows at multiples of the vector width, which a packed factor needs.
  const Index groups = divide_up(sparse.width, kFloatLanes);
  Panels<float>(dense.width, kMostVectors)
      .for_own_blocks(groups, thread, [&](Range own, Range columns) {
        const Index width = columns.end - columns.begin,
                    end = min(own.end * kFloatLanes, sparse.width);
        for (Index row = own.begin * kFloatLanes; row < end; row += kBandRows) {
          const Range rows{row, min(row + kBandRows, end)};
          if (!swapped) {
            multiply_band(a, b, rows, columns, output.part(rows, columns, {0, 0}, 0), scratch);
            continue;
          }
          const Index stride = divide_up(width, kFloatLanes) * kFloatLanes;
          multiply_band(b, a, rows, columns, {.c = scratch.transposed, .c_rows = {stride}},
                        scratch);
          transpose(scratch.transposed, stride, output.c + output.c_rows[columns.begin] + row,
                    output.c_rows.stride, rows.end - row, width);
        }
      });
  return true;
}

}  // namespace pynet::PYNET_ISA
