// Convolution with stride 1 by Winograd's method, in float32: see kernels/toom_cook.h.
//
// A block of tiles is transformed into one plane of [tile, channel] for each pair of points. The
// convolution is then one matrix product for each plane.
#include "kernels/epilogue.h"
#include "kernels/toom_cook.h"

namespace pynet::PYNET_ISA {
namespace {

constexpr Index kFloatsPerLine = kSlack / sizeof(float);

PYNET_INLINE Index whole_vectors(Index count) {
  return divide_up(count, kLanes<float>) * kLanes<float>;
}

// Arrays that lie an odd number of cache lines apart don't compete for cache sets.
PYNET_INLINE Index staggered(Index count) {
  return ((divide_up(count, kFloatsPerLine) + 1) | 1) * kFloatsPerLine;
}

struct Axis {
  explicit Axis(Table values)
      : points(values.data[0]),
        taps(values.data[1]),
        length(values.data[2]),
        out_length(values.data[3]),
        padding(values.data[4]) {}

  Index points, taps, length, out_length, padding;
  Index outputs = points - taps + 1;  // of a tile
  Index tiles = divide_up(out_length, outputs);
};

// Tiles that lie side by side in one image. `slot` is the first one's place in its block.
struct Strip {
  Index image, row, column, count, slot;
};

// Images, and how their tiles become planes.
struct Tiling {
  Index height, width, channels;
  Index top, left;  // where the first tile starts
  Index wide;       // the columns of a tile
  Transform down, across;
};

struct Tiled : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size images = size(parameters, "images");
  const Axis down{table(parameters, "down")};
  const Axis across{table(parameters, "across")};
  const Index channels = integer(parameters, "channels");
  const Index filters = integer(parameters, "filters");
  const Index block = integer(parameters, "block");  // the most tiles at a time

  const Index planes = down.points * across.points;
  const Index in_plane = staggered(block * whole_vectors(channels));
  const Index out_plane = staggered(block * whole_vectors(filters));
  // Between its two passes, a strip waits in lines that fit the level-1 cache.
  const Index strip_tiles =
      min(max(6144 / (planes * whole_vectors(max(channels, filters))), 2), across.tiles);
  const Index line = staggered(strip_tiles * across.points * whole_vectors(max(channels, filters)));
  const Tiling input{down.length,           across.length,          channels,
                     -down.padding,         -across.padding,        across.points,
                     lagrange(down.points), lagrange(across.points)};

  // The scratch holds the lines, the planes of inputs and those of outputs.
  Index scratch_floats() const { return down.points * line + planes * (in_plane + out_plane); }
  float* lines(const Call& call) const { return reinterpret_cast<float*>(call.scratch); }
  float* in_planes(const Call& call) const { return lines(call) + down.points * line; }
  float* out_planes(const Call& call) const { return in_planes(call) + planes * in_plane; }

  // Calls visit(range) for blocks of nearly equal size.
  template <class Visit>
  PYNET_INLINE void for_blocks(const Call& call, Share share, Visit visit) const {
    const Range own = share_of(resolve(images, call) * down.tiles * across.tiles, share);
    for (Index first = own.begin, left = divide_up(own.end - first, block); left > 0; --left) {
      const Index even = divide_up(own.end - first, left);
      const Index end = min(first + min(divide_up(even, 2) * 2, block), own.end);
      visit(Range{first, end});
      first = end;
    }
  }

  template <class Visit>
  PYNET_INLINE void for_strips(Range tiles, Visit visit) const {
    const Index row = tiles.begin / across.tiles;
    Strip strip{row / down.tiles, row % down.tiles, tiles.begin % across.tiles, 0, 0};
    for (const Index total = tiles.end - tiles.begin; strip.slot < total;
         strip.slot += strip.count) {
      strip.count = min(min(strip_tiles, across.tiles - strip.column), total - strip.slot);
      visit(strip);
      if ((strip.column += strip.count) < across.tiles) continue;
      strip.column = 0;
      if (++strip.row == down.tiles) strip.row = 0, ++strip.image;
    }
  }

  // Transforms tiles into planes. Cells outside the image are zeros.
  void spread(const Call& call, const float* source, const Tiling& tiling, Range tiles,
              float* target, Index plane) const {
    const Index depth = tiling.channels, pitch = whole_vectors(depth);
    float* const between = lines(call);
    for_strips(tiles, [&](Strip strip) {
      const Index top = tiling.top + strip.row * down.outputs,
                  left = tiling.left + strip.column * across.outputs;
      const Index span = (strip.count - 1) * across.outputs + tiling.wide;
      const Index begin = min(max(-left, 0), span),
                  end = max(min(tiling.width - left, span), begin);
      const Index cell = (strip.image * tiling.height + top) * tiling.width + left + begin;
      tiling.down({.in = source + cell * depth,
                   .in_step = tiling.width * depth,
                   .out = between + begin * depth,
                   .out_step = line,
                   .length = (end - begin) * depth,
                   .present = {-top, tiling.height - top}});
      for (Index row = 0; row < down.points && end - begin < span; ++row) {
        fill(between + row * line, 0.0f, begin * depth);
        fill(between + row * line + end * depth, 0.0f, (span - end) * depth);
      }
      tiling.across({.in = between,
                     .in_step = depth,
                     .out = target + strip.slot * pitch,
                     .out_step = plane,
                     .length = depth,
                     .inner = {strip.count, across.outputs * depth, pitch},
                     .outer = {down.points, line, across.points * plane}});
    });
  }
};

// images, transformed kernel, [bias], [gate] → images
struct Winograd : Tiled {
  explicit Winograd(const Parameters& given) : Tiled(given) {
    scratch_bytes = scratch_floats() * sizeof(float);
  }
  const Epilogue epilogue{parameters};
  const Index kernel_plane = integer(parameters, "kernel_plane");
  const Transform collect_down = collect(down.points, down.outputs);
  const Transform collect_across = collect(across.points, across.outputs);

  void run(const Call& call) const override {
    const Index pitch = whole_vectors(filters);
    Product<float> product{.columns = pitch,
                           .depth = channels,
                           .a_rows = {whole_vectors(channels)},
                           .b_step = filters,
                           .c_rows = {pitch}};
    for_blocks(call, call.share, [&](Range tiles) {
      spread(call, operand<float>(call, 0), input, tiles, in_planes(call), in_plane);
      product.rows = tiles.end - tiles.begin;
      for (Index plane = 0; plane < planes; ++plane) {
        product.a = in_planes(call) + plane * in_plane;
        product.b = operand<float>(call, 1) + plane * kernel_plane;
        product.c = out_planes(call) + plane * out_plane;
        multiply(product);
      }
      for_strips(tiles, [&](Strip strip) { finish(call, strip); });
    });
  }

  void finish(const Call& call, Strip strip) const {
    const Index pitch = whole_vectors(filters), length = strip.count * pitch;
    const Index top = strip.row * down.outputs, left = strip.column * across.outputs;
    collect_down({.in = out_planes(call) + strip.slot * pitch,
                  .in_step = across.points * out_plane,
                  .out = lines(call),
                  .out_step = line,
                  .length = length,
                  .inner = {across.points, out_plane, length}});

    const Index height = min(down.outputs, down.out_length - top);
    const auto write = [&](Index tile, Index count, Index kept) {
      const Index cell =
          (strip.image * down.out_length + top) * across.out_length + left + tile * across.outputs;
      Product<float> target;
      epilogue.attach(target, call, cell * filters, 0);
      collect_across({.in = lines(call) + tile * pitch,
                      .in_step = length,
                      .out = target.c,
                      .out_step = filters,
                      .length = filters,
                      .inner = {count, pitch, across.outputs * filters},
                      .outer = {height, line, across.out_length * filters},
                      .present = {0, kept},
                      .bias = target.bias,
                      .gate = target.gate,
                      .relu = target.relu});
    };
    const Index excess = max(left + strip.count * across.outputs - across.out_length, 0);
    write(0, strip.count - (excess > 0), across.outputs);
    if (excess > 0) write(strip.count - 1, 1, across.outputs - excess);
  }
};

// images, gradient → kernel. Threads own channels.
struct WinogradKernelGradient : Tiled {
  explicit WinogradKernelGradient(const Parameters& given) : Tiled(given) {
    scratch_bytes = (scratch_floats() + planes * sum_plane) * sizeof(float);
  }
  const Index sum_plane = staggered(channels * whole_vectors(filters));
  const Tiling gradient{down.out_length,
                        across.out_length,
                        filters,
                        0,
                        0,
                        across.outputs,
                        evaluate(down.points, down.outputs),
                        evaluate(across.points, across.outputs)};
  const Transform collect_down = collect(down.points, down.taps);
  const Transform collect_across = collect(across.points, across.taps);

  void run(const Call& call) const override {
    const Range own = share_of(channels, call.share);
    if (own.begin == own.end) return;
    const Index pitch = whole_vectors(filters);
    float* const sums = reinterpret_cast<float*>(call.scratch) + scratch_floats();
    Product<float> product{.rows = own.end - own.begin,
                           .columns = pitch,
                           .a_rows = {1},
                           .a_step = whole_vectors(channels),
                           .b_step = pitch,
                           .c_rows = {pitch}};
    if (resolve(images, call) == 0) fill(sums, 0.0f, planes * sum_plane);
    for_blocks(call, kAlone, [&](Range tiles) {
      spread(call, operand<float>(call, 0), input, tiles, in_planes(call), in_plane);
      spread(call, operand<float>(call, 1), gradient, tiles, out_planes(call), out_plane);
      product.depth = tiles.end - tiles.begin;
      product.resume = tiles.begin > 0;
      for (Index plane = 0; plane < planes; ++plane) {
        product.a = in_planes(call) + plane * in_plane + own.begin;
        product.b = out_planes(call) + plane * out_plane;
        product.c = sums + plane * sum_plane;
        multiply(product);
      }
    });

    const Index tap = channels * filters;
    for (Index channel = own.begin; channel < own.end; channel += strip_tiles) {
      const Index count = min(strip_tiles, own.end - channel), length = count * pitch;
      collect_down({.in = sums + (channel - own.begin) * pitch,
                    .in_step = across.points * sum_plane,
                    .out = lines(call),
                    .out_step = line,
                    .length = length,
                    .inner = {across.points, sum_plane, length}});
      collect_across({.in = lines(call),
                      .in_step = length,
                      .out = operand<float>(call, 2) + channel * filters,
                      .out_step = tap,
                      .length = filters,
                      .inner = {count, pitch, filters},
                      .outer = {down.taps, line, across.taps * tap},
                      .add = call.accumulate});
    }
  }
};

// kernel[y, x, :] → its value at each pair of points.
struct WinogradKernel : ConfiguredKernel {
  static constexpr Index kPiece = 256;

  explicit WinogradKernel(const Parameters& given) : ConfiguredKernel(given) {
    scratch_bytes = kMaxPoints * kMaxPoints * kPiece * sizeof(float);
  }
  const Axis down{table(parameters, "down")};
  const Axis across{table(parameters, "across")};
  const Index tap = integer(parameters, "channels") * integer(parameters, "filters");
  const Index plane = integer(parameters, "kernel_plane");

  void run(const Call& call) const override {
    const float* kernel = operand<float>(call, 0);
    auto* between = reinterpret_cast<float*>(call.scratch);
    const Transform first = evaluate(down.points, down.taps),
                    second = evaluate(across.points, across.taps);
    const Range pieces = share_of(divide_up(tap, kPiece), call.share);
    for (Index at = pieces.begin * kPiece; at < pieces.end * kPiece; at += kPiece) {
      const Index length = min(kPiece, tap - at);
      first({.in = kernel + at,
             .in_step = across.taps * tap,
             .out = between,
             .out_step = across.taps * kPiece,
             .length = length,
             .inner = {across.taps, tap, kPiece}});
      second({.in = between,
              .in_step = kPiece,
              .out = operand<float>(call, 1) + at,
              .out_step = plane,
              .length = length,
              .inner = {down.points, across.taps * kPiece, across.points * plane}});
    }
  }
};

}  // namespace

PYNET_KERNEL(winograd, make_for_float32<Winograd>)
PYNET_KERNEL(winograd_kernel, make_for_float32<WinogradKernel>)
PYNET_KERNEL(winograd_kernel_gradient, make_for_float32<WinogradKernelGradient>)

}  // namespace pynet::PYNET_ISA
