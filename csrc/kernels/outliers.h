// Finds the tiles in which Winograd's method would let one pixel spoil the results of others.
#pragma once

#include "kernels/tiles.h"

namespace pynet::PYNET_ISA {

// The method's rounding error in every output of a tile is a fraction of the tile's largest input.
// That is harmless only if each output's own patch holds a number that is not far smaller.
class Outliers {
 public:
  Outliers(const Tiled& tiled, const float* images)
      : down_(tiled.down),
        across_(tiled.across),
        channels_(tiled.channels),
        images_(images),
        tolerance_(kTolerance / (down_.points > 6 ? 2 : 1) / (across_.points > 6 ? 2 : 1)) {}

  PYNET_INLINE bool are_in(const Strip& tile) {
    const Span ys(down_, tile.row), xs(across_, tile.column);
    if (ys.cells.begin >= ys.cells.end || xs.cells.begin >= xs.cells.end) return false;
    image_ = images_ + tile.image * down_.length * across_.length * channels_;
    // One pass over a whole row of tiles clears nearly all of them.
    if (const Index band = tile.image * down_.tiles + tile.row; band != band_) {
      const Index count = (ys.cells.end - ys.cells.begin) * across_.length * channels_;
      band_ = band, band_floor_ = floor_for(peak(pixel(ys.cells.begin, 0), count));
    }
    return !samples_exceed(ys, xs, band_floor_) && has_small_patch(ys, xs);
  }

 private:
  static constexpr float kTolerance = 128;  // times a patch's largest number, on six points
  static constexpr float kOverflowing = 1e30f;

  // A tile along one axis.
  struct Span {
    PYNET_INLINE Span(const TiledAxis& axis, Index number)
        : taps(axis.taps),
          start(number * axis.outputs - axis.padding),
          outputs(min(axis.outputs, axis.out_length - number * axis.outputs)),
          cells{max(start, 0), min(start + axis.points, axis.length)} {}

    Range patch(Index output) const {
      return {max(start + output, cells.begin), min(start + output + taps, cells.end)};
    }
    // A cell that lies in this output's patch, and in those of the next `taps - 1`.
    Index sample(Index output) const {
      return min(max(start + output + taps - 1, cells.begin), cells.end - 1);
    }

    Index taps, start, outputs;
    Range cells;  // those in the image
  };

  const float* pixel(Index y, Index x) const {
    return image_ + (y * across_.length + x) * channels_;
  }

  static PYNET_INLINE Words sizes(const float* x) {
    return reinterpret_cast<Words>(load(x)) & 0x7fffffff;  // as integers, NaN is the largest
  }

  static float peak(const float* x, Index count) {
    constexpr Index lanes = kLanes<float>;
    const auto larger = [](Words a, Words b) { return a > b ? a : b; };
    Words peaks[4] = {};
    for (; count >= 4 * lanes; count -= 4 * lanes) {
      PYNET_UNROLL for (int i = 0; i < 4; ++i, x += lanes) peaks[i] = larger(peaks[i], sizes(x));
    }
    for (; count > 0; count -= lanes, x += lanes) {
      const auto inside = lane_numbers<float>() < static_cast<float>(count);
      peaks[0] = larger(peaks[0], inside ? sizes(x) : Words{});
    }
    const Words all = larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
    return reinterpret_cast<Floats>(fold_lanes(all, larger))[0];
  }

  // What a patch must exceed in a tile with that peak.
  float floor_for(float peak) const {
    return peak < kOverflowing ? peak / tolerance_ : __builtin_inff();
  }

  PYNET_INLINE bool exceeds(const float* x, Index count, float floor) const {
    for (; count > 0; count -= kLanes<float>, x += kLanes<float>) {
      const auto above = reinterpret_cast<Floats>(sizes(x)) > floor;
      const unsigned inside = count >= kLanes<float> ? ~0u : (1u << count) - 1;
      if (differences(reinterpret_cast<Floats>(above), Floats{}) & inside) return true;
    }
    return false;
  }

  PYNET_INLINE bool samples_exceed(const Span& ys, const Span& xs, float floor) const {
    for (Index y = 0; y < ys.outputs; y += ys.taps) {
      for (Index x = 0; x < xs.outputs; x += xs.taps) {
        if (!exceeds(pixel(ys.sample(y), xs.sample(x)), channels_, floor)) return false;
      }
    }
    return true;
  }

  bool has_small_patch(const Span& ys, const Span& xs) const {
    const auto patch_exceeds = [&](Range rows, Range columns, float floor) {
      for (Index y = rows.begin; y < rows.end && columns.begin < columns.end; ++y) {
        if (exceeds(pixel(y, columns.begin), (columns.end - columns.begin) * channels_, floor))
          return true;
      }
      return false;
    };
    float floor = 0;
    for (Index y = ys.cells.begin; y < ys.cells.end; ++y) {
      const Index count = (xs.cells.end - xs.cells.begin) * channels_;
      floor = maximum(floor, floor_for(peak(pixel(y, xs.cells.begin), count)));
    }
    for (Index y = 0; y < ys.outputs && floor > 0; ++y) {
      for (Index x = 0; x < xs.outputs; ++x) {
        // Zeros have no scale of their own, so they count as the ones that networks are made for.
        const Range rows = ys.patch(y), columns = xs.patch(x);
        if (!patch_exceeds(rows, columns, floor) && (floor > 1 || patch_exceeds(rows, columns, 0)))
          return true;
      }
    }
    return false;
  }

  const TiledAxis down_, across_;
  const Index channels_;
  const float* const images_;
  const float tolerance_;
  const float* image_ = nullptr;
  Index band_ = -1;
  float band_floor_ = 0;
};

}  // namespace pynet::PYNET_ISA
