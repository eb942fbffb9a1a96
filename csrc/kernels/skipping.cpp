// A block of the dense factor waits in the level-1 cache. Each line of the sparse one then adds up
// the lines of that block for which it has a bit in its mask of non-zeros.
#include "kernels/skipping.h"

#include "kernels/feeds.h"
#include "kernels/sums.h"

namespace pynet::PYNET_ISA {
namespace {

using Mask = std::uint64_t;

constexpr Index kLine = kLanes<float>;
constexpr int kMostVectors = kRegisters == 32 ? 16 : 12;
constexpr int kLeastVectors = 4;
constexpr Index kBlockVectors = 512;  // 32 KB at most
constexpr Index kMaskDepth = 64;
constexpr Index kBandLines = 256;  // whose sums stay in the level-2 cache between two blocks

struct Scratch {
  float block[kBlockVectors * kLine];
  float lines[kLine * kMaskDepth + kLine];
  float transposed[kBandLines * kMostVectors * kLine];
};
static_assert(sizeof(Scratch) + kSlack <= kSkippingBytes);

PYNET_INLINE Mask non_zeros(const float* line, Index depth) {
  Mask mask = 0;
  for (Index k = 0; k < depth; k += kLine) mask |= Mask{differences(load(line + k), Floats{})} << k;
  return mask;
}

// `kept` has the bits that count even for a zero.
template <int Vectors>
__attribute__((noinline)) void add_lines(const Product<float>& product, Mask kept) {
  const Product<float> p = product;
  const Mask within = ~Mask{0} >> (kMaskDepth - p.depth);
  Mask next = non_zeros(p.a, p.depth);
  for (Index row = 0; row < p.rows; ++row) {
    const float* a = p.a + row * p.a_rows.step;
    Mask mask = (next | kept) & within;
    // Finding it a line early keeps the wait for it apart from the loop's mispredicted end.
    if (row + 1 < p.rows) next = non_zeros(a + p.a_rows.step, p.depth);
    Sums<float, 1, Vectors> sums(p, row, {0, p.columns});
    for (; mask != 0; mask &= mask - 1) {
      const Index k = __builtin_ctzll(mask);
      const Floats value = splat(a[k]);
      const float* b = p.b + k * Vectors * kLine;
      asm("" : "+r"(b));  // an address with an index would slow every load down
      PYNET_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums.values[0][v] = multiply_add(value, load(b + v * kLine), sums.values[0][v]);
      }
    }
    sums.finish();
  }
}

// Computes these lines and columns of the product into `output`, which starts at their corner.
void multiply_band(const Factor<float>& sparse, const Factor<float>& dense, Range lines,
                   Range columns, const Product<float>& output, Scratch& scratch) {
  const Index width = columns.end - columns.begin, vectors = divide_up(width, kLine);
  for_depths(dense.depth, min(kMaskDepth, kBlockVectors / vectors), [&](Range depths) {
    const Index depth = depths.end - depths.begin, step = vectors * kLine;
    dense.for_pieces(depths.begin, columns, [&](Panel<float> piece, Range own) {
      piece.copy_to(scratch.block + own.begin - columns.begin, step, depth, own.end - own.begin);
    });
    // Zero times infinity is NaN.
    const Mask kept = find_non_finite(scratch.block, depth * step) < depth * step ? ~Mask{0} : 0;
    sparse.for_pieces(depths.begin, lines, [&](Panel<float> piece, Range own) {
      const Index group = piece.depth_step == 1 ? kBandLines : kLine;
      for (Index line = own.begin; line < own.end; line += group) {
        const Index first = line - lines.begin, count = min(group, own.end - line);
        Panel<float> rows = piece.at(0, line - own.begin).transposed();
        if (piece.depth_step != 1) rows = rows.pack(scratch.lines, count, depth);
        Product<float> p = output.part({first, first + count}, {0, width}, depths, dense.depth);
        p.a = rows.data, p.a_rows = {rows.depth_step}, p.b = scratch.block;
        with_constant<kMostVectors - kLeastVectors + 1>(vectors - kLeastVectors + 1, [&](auto n) {
          add_lines<n + kLeastVectors - 1>(p, kept);
        });
      }
    });
  });
}

// Estimates the share of non-zeros from some vectors, spread over the factor.
float density(const Factor<float>& factor) {
  constexpr Index kSamples = 256 / kLine;
  const bool along_depth = !factor.is_packed && factor.whole.depth_step == 1;
  const Index length = along_depth ? factor.depth : factor.width;
  const Index lines = along_depth ? factor.width : factor.depth;
  Index found = 0;
  for (Index i = 0; i < kSamples; ++i) {
    const Index line = i * lines / kSamples,
                start = (i * 5 % kSamples) * (length / kLine) / kSamples * kLine;
    const Panel<float>& whole = factor.whole;
    const float* at = factor.is_packed
                          ? whole.data + line * length / kLine * kLine + start
                          : (along_depth ? whole.at(start, line) : whole.at(line, start)).data;
    found += __builtin_popcount(differences(load(at), Floats{}));
  }
  return static_cast<float>(found) / (kSamples * kLine);
}

// The time that skipping takes, as a share of the plain product's. The factors are measured.
float relative_cost(const Factor<float>& sparse, const Factor<float>& dense, bool swapped) {
  const Panels<float> panels(dense.width, kMostVectors);
  if (panels.vectors < kLeastVectors) return 1;
  const float vectors = static_cast<float>(panels.vectors) / panels.count;
  const float transposing =
      (sparse.whole.depth_step == 1 ? 0 : 0.6f / vectors) + (swapped ? 5.0f / dense.depth : 0);
  // Narrow vectors use only a part of each cache line that a transposition touches.
  const float copying = 5.0f / sparse.width + transposing * (kLine == 16 ? 1 : 3);
  const float wait = vectors < 7 ? 7 / vectors : 1;  // fewer sums cannot hide their latency
  return (density(sparse) + 0.2f) * wait + copying;
}

}  // namespace

bool multiply_skipping_zeros(const Factor<float>& a, const Factor<float>& b,
                             const Product<float>& output, Share share, float* memory) {
  // With the zeros in b, the product is computed transposed, which suits only a plain output.
  const bool plain = !output.bias && !output.relu && !output.gate && !output.resume;
  const float by_a = relative_cost(a, b, false), by_b = plain ? relative_cost(b, a, true) : 1;
  if (by_a >= 1 && by_b >= 1) return false;
  const bool swapped = by_b < by_a;
  const Factor<float>&sparse = swapped ? b : a, &dense = swapped ? a : b;
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  // Lines are shared in whole vectors, which a packed factor needs.
  const Index groups = divide_up(sparse.width, kLine);
  Panels<float>(dense.width, kMostVectors).for_share(groups, share, [&](Range own, Range columns) {
    const Index width = columns.end - columns.begin, end = min(own.end * kLine, sparse.width);
    for (Index line = own.begin * kLine; line < end; line += kBandLines) {
      const Range lines{line, min(line + kBandLines, end)};
      if (!swapped) {
        multiply_band(a, b, lines, columns, output.part(lines, columns, {0, 0}, 0), scratch);
        continue;
      }
      const Index step = divide_up(width, kLine) * kLine;
      multiply_band(b, a, lines, columns, {.c = scratch.transposed, .c_rows = {step}}, scratch);
      transpose(scratch.transposed, step, output.c + output.c_rows[columns.begin] + line,
                output.c_rows.step, lines.end - line, width);
    }
  });
  return true;
}

}  // namespace pynet::PYNET_ISA
