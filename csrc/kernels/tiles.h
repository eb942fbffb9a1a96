// Convolution with stride 1 by Winograd's method, in float32: see kernels/toom_cook.h.
//
// A block of tiles is transformed into one plane of [tile, channel] for each pair of points. The
// convolution is then one matrix product for each plane.
#pragma once

#include "kernels/product.h"
#include "kernels/toom_cook.h"

namespace pynet::PYNET_ISA {

inline constexpr Index kFloatsPerCacheLine = kSlack / sizeof(float);

PYNET_INLINE Index whole_vectors(Index count) {
  return divide_up(count, kLanes<float>) * kLanes<float>;
}

// Arrays that lie an odd number of cache lines apart don't compete for cache sets.
PYNET_INLINE Index staggered(Index count) {
  return ((divide_up(count, kFloatsPerCacheLine) + 1) | 1) * kFloatsPerCacheLine;
}

struct TiledAxis {
  explicit TiledAxis(Table values)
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

// Tiles that are transformed and multiplied together.
struct Block {
  static constexpr Index kCapacity = 48;

  void add(Strip tile, bool extends_last) {
    tile.slot = tiles++;
    if (extends_last) return void(++strips[strip_count - 1].count);
    strips[strip_count++] = tile;
  }
  const Strip* begin() const { return strips; }
  const Strip* end() const { return strips + strip_count; }

  Index tiles = 0;
  Index strip_count = 0;
  Strip strips[kCapacity];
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
  const TiledAxis down{table(parameters, "down")};
  const TiledAxis across{table(parameters, "across")};
  const Index channels = integer(parameters, "channels");
  const Index filters = integer(parameters, "filters");
  const Index most_tiles = min(integer(parameters, "block"), Block::kCapacity);

  const Index planes = down.points * across.points;
  const Index in_plane = staggered(most_tiles * whole_vectors(channels));
  const Index out_plane = staggered(most_tiles * whole_vectors(filters));
  // Between its two passes, a strip is kept in a buffer of rows that fits the level-1 cache.
  const Index strip_tiles =
      min(max(6144 / (planes * whole_vectors(max(channels, filters))), 2), across.tiles);
  const Index buffer_stride =
      staggered(strip_tiles * across.points * whole_vectors(max(channels, filters)));
  const Tiling input{down.length,           across.length,          channels,
                     -down.padding,         -across.padding,        across.points,
                     lagrange(down.points), lagrange(across.points)};

  // The scratch holds the row buffer, the planes of inputs and those of outputs.
  Index scratch_floats() const {
    return down.points * buffer_stride + planes * (in_plane + out_plane);
  }
  float* row_buffer(const Call& call) const { return reinterpret_cast<float*>(call.scratch); }
  float* in_planes(const Call& call) const {
    return row_buffer(call) + down.points * buffer_stride;
  }
  float* out_planes(const Call& call) const { return in_planes(call) + planes * in_plane; }

  // Calls visit(block) for blocks of nearly equal size, without the tiles that `divert` takes.
  template <class Divert, class Visit>
  PYNET_INLINE void for_blocks(const Call& call, ThreadIndex thread, Divert divert,
                               Visit visit) const {
    const Range own = thread_range(resolve(images, call) * down.tiles * across.tiles, thread);
    const Index row = own.begin / across.tiles;
    Strip tile{row / down.tiles, row % down.tiles, own.begin % across.tiles, 1, 0};
    for (Index left = own.end - own.begin; left > 0;) {
      const Index wanted =
          min(divide_up(divide_up(left, divide_up(left, most_tiles)), 2) * 2, most_tiles);
      Block block;
      bool adjoins = false;
      for (; left > 0 && block.tiles < wanted; --left) {
        const bool kept = !divert(tile);
        if (kept) block.add(tile, adjoins && block.end()[-1].count < strip_tiles);
        adjoins = ++tile.column < across.tiles && kept;
        if (tile.column < across.tiles) continue;
        tile.column = 0;
        if (++tile.row == down.tiles) tile.row = 0, ++tile.image;
      }
      if (block.tiles > 0) visit(block);
    }
  }

  // Copies that many rows of a tile's cells to consecutive memory, with zeros outside the image.
  void copy_cells(const float* source, const Tiling& tiling, const Strip& tile, Index rows,
                  float* to) const {
    const Index top = tiling.top + tile.row * down.outputs,
                left = tiling.left + tile.column * across.outputs, depth = tiling.channels;
    const Index begin = min(max(-left, 0), tiling.wide),
                end = max(min(tiling.width - left, tiling.wide), begin);
    for (Index y = top; y < top + rows; ++y, to += tiling.wide * depth) {
      const bool inside = y >= 0 && y < tiling.height;
      if (!inside || end - begin < tiling.wide) fill(to, 0.0f, tiling.wide * depth);
      const Index cell = (tile.image * tiling.height + y) * tiling.width + left + begin;
      if (inside) copy(to + begin * depth, source + cell * depth, (end - begin) * depth);
    }
  }

  // Transforms tiles into planes. Cells outside the image are zeros.
  void spread(const Call& call, const float* source, const Tiling& tiling, const Block& block,
              float* target, Index plane) const {
    const Index depth = tiling.channels, pitch = whole_vectors(depth);
    float* const between = row_buffer(call);
    for (const Strip& strip : block) {
      const Index top = tiling.top + strip.row * down.outputs,
                  left = tiling.left + strip.column * across.outputs;
      const Index span = (strip.count - 1) * across.outputs + tiling.wide;
      const Index begin = min(max(-left, 0), span),
                  end = max(min(tiling.width - left, span), begin);
      const Index cell = (strip.image * tiling.height + top) * tiling.width + left + begin;
      tiling.down({.in = source + cell * depth,
                   .in_stride = tiling.width * depth,
                   .out = between + begin * depth,
                   .out_stride = buffer_stride,
                   .length = (end - begin) * depth,
                   .present = {-top, tiling.height - top}});
      for (Index row = 0; row < down.points && end - begin < span; ++row) {
        fill(between + row * buffer_stride, 0.0f, begin * depth);
        fill(between + row * buffer_stride + end * depth, 0.0f, (span - end) * depth);
      }
      tiling.across({.in = between,
                     .in_stride = depth,
                     .out = target + strip.slot * pitch,
                     .out_stride = plane,
                     .length = depth,
                     .inner = {strip.count, across.outputs * depth, pitch},
                     .outer = {down.points, buffer_stride, across.points * plane}});
    }
  }
};

}  // namespace pynet::PYNET_ISA
