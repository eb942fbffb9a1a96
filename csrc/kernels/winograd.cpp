// Winograd's convolution, and the transform of its kernel: see kernels/tiles.h.
#include "kernels/epilogue.h"
#include "kernels/feeds.h"
#include "kernels/outliers.h"

namespace pynet::PYNET_ISA {
namespace {

PYNET_INLINE bool are_equal(const float* a, const float* b, Index count) {
  Index i = 0;
  for (; i + kLanes<float> <= count; i += kLanes<float>) {
    if (differences(load(a + i), load(b + i))) return false;
  }
  while (i < count && a[i] == b[i]) ++i;
  return i == count;
}

// images, transformed kernel, [bias], [ReLU mask] → images, and then the plain kernel
//
// Tiles with an outlier are computed directly. So are those that touch a flat background, if asked:
// the method's rounding turns exact zeros and ties into noise, on which the gradients of ReLU and
// max-pooling would then be decided.
struct Winograd : Tiled {
  explicit Winograd(const Parameters& given) : Tiled(given) {
    scratch_bytes = scratch_floats() * sizeof(float);
  }
  const Epilogue epilogue{parameters};
  const Index kernel_plane = integer(parameters, "kernel_plane");
  const bool has_gaps = integer(parameters, "gaps");  // as for a direct convolution
  const bool exact_where_flat = integer(parameters, "exact_where_flat");
  const Transform collect_down = collect(down.points, down.outputs);
  const Transform collect_across = collect(across.points, across.outputs);

  void run(const Call& call) const override {
    const Index pitch = whole_vectors(filters);
    Product<float> product{.columns = pitch,
                           .depth = channels,
                           .a_rows = {whole_vectors(channels)},
                           .b_stride = pitch,
                           .c_rows = {pitch}};
    Outliers outliers(*this, operand<float>(call, 0));
    const auto divert = [&](const Strip& tile) {
      const bool is_unsafe = outliers.are_in(tile) || (exact_where_flat && is_flat(call, tile));
      if (is_unsafe) convolve_directly(call, tile);
      return is_unsafe;
    };
    for_blocks(call, call.thread, divert, [&](const Block& block) {
      spread(call, operand<float>(call, 0), input, block, in_planes(call), in_plane);
      product.rows = block.tiles;
      for (Index plane = 0; plane < planes; ++plane) {
        product.a = in_planes(call) + plane * in_plane;
        product.b = operand<float>(call, 1) + plane * kernel_plane;
        product.c = out_planes(call) + plane * out_plane;
        multiply(product);
      }
      for (const Strip& strip : block) finish(call, strip);
    });
  }

  // Says whether the centre of any of a tile's patches equals a pixel beside, above or below it,
  // the padding included. That is so wherever a patch is all zeros, or equal to a neighbouring
  // patch. For a centre in the padding, the nearest pixel stands in.
  bool is_flat(const Call& call, const Strip& tile) const {
    const auto misses_image = [](const TiledAxis& axis, Index number) {
      const Index first = number * axis.outputs - axis.padding;
      const Index count = min(axis.outputs, axis.out_length - number * axis.outputs);
      return first + axis.taps <= 0 || first + count > axis.length;
    };
    if (misses_image(down, tile.row) || misses_image(across, tile.column)) return true;

    const auto centres = [](const TiledAxis& axis, Index number) {
      const Index first = number * axis.outputs - axis.padding + (axis.taps - 1) / 2;
      return Range{min(max(first, 0), axis.length - 1),
                   max(min(first + axis.outputs, axis.length), 1)};
    };
    const Range ys = centres(down, tile.row), xs = centres(across, tile.column);
    const Index image_row_size = across.length * channels;
    const float* image = operand<float>(call, 0) + tile.image * down.length * image_row_size;
    const auto any = [&](Range rows, Range columns, auto holds) {
      for (Index y = rows.begin; y < rows.end; ++y) {
        for (Index x = columns.begin; x < columns.end; ++x) {
          if (holds(image + y * image_row_size + x * channels)) return true;
        }
      }
      return false;
    };
    const auto equals_pixel_at = [&](Index distance) {
      return [&, distance](const float* pixel) {
        return are_equal(pixel, pixel + distance, channels);
      };
    };
    const auto is_zero = [&](const float* pixel) {
      return pixel[0] == 0 && are_equal(pixel, pixel + 1, channels - 1);
    };
    const bool at_edge =
        ys.begin == 0 || xs.begin == 0 || ys.end == down.length || xs.end == across.length;
    return any(ys, {max(xs.begin - 1, 0), min(xs.end, across.length - 1)},
               equals_pixel_at(channels)) ||
           any({max(ys.begin - 1, 0), min(ys.end, down.length - 1)}, xs,
               equals_pixel_at(image_row_size)) ||
           (at_edge && any(ys, xs, is_zero));
  }

  void convolve_directly(const Call& call, const Strip& tile) const {
    const Index top = tile.row * down.outputs, left = tile.column * across.outputs;
    const Index image_row_size = across.points * channels;
    float* const cells = row_buffer(call);
    copy_cells(operand<float>(call, 0), input, tile, down.points, cells);
    Index runs[kMaxPoints], patches[kMaxPoints * kMaxPoints], results[kMaxPoints * kMaxPoints];
    for (Index row = 0; row < down.taps; ++row) runs[row] = row * image_row_size;
    Product<float> product{.columns = filters,
                           .depth = across.taps * channels,
                           .a = cells,
                           .a_rows = {.table = patches},
                           .segments = {runs, down.taps},
                           .b = operand<float>(call, epilogue.operands()),
                           .b_stride = filters,
                           .c_rows = {.table = results}};
    for (Index y = 0; y < min(down.outputs, down.out_length - top); ++y) {
      for (Index x = 0; x < min(across.outputs, across.out_length - left); ++x, ++product.rows) {
        patches[product.rows] = y * image_row_size + x * channels;
        results[product.rows] = (y * across.out_length + x) * filters;
      }
    }
    epilogue.attach(product, call,
                    ((tile.image * down.out_length + top) * across.out_length + left) * filters, 0);
    const Index size = down.points * image_row_size;
    const bool would_leak = has_gaps && find_non_finite(cells, size) < size;
    would_leak ? multiply_around_gaps(product) : multiply(product);
  }

  void finish(const Call& call, Strip strip) const {
    const Index pitch = whole_vectors(filters), length = strip.count * pitch;
    const Index top = strip.row * down.outputs, left = strip.column * across.outputs;
    collect_down({.in = out_planes(call) + strip.slot * pitch,
                  .in_stride = across.points * out_plane,
                  .out = row_buffer(call),
                  .out_stride = buffer_stride,
                  .length = length,
                  .inner = {across.points, out_plane, length}});

    const Index height = min(down.outputs, down.out_length - top);
    const auto write = [&](Index tile, Index count, Index kept) {
      const Index cell =
          (strip.image * down.out_length + top) * across.out_length + left + tile * across.outputs;
      Product<float> target;
      epilogue.attach(target, call, cell * filters, 0);
      collect_across({.in = row_buffer(call) + tile * pitch,
                      .in_stride = length,
                      .out = target.c,
                      .out_stride = filters,
                      .length = filters,
                      .inner = {count, pitch, across.outputs * filters},
                      .outer = {height, buffer_stride, across.out_length * filters},
                      .present = {0, kept},
                      .bias = target.bias,
                      .relu_mask = target.relu_mask,
                      .relu = target.relu});
    };
    const Index excess = max(left + strip.count * across.outputs - across.out_length, 0);
    write(0, strip.count - (excess > 0), across.outputs);
    if (excess > 0) write(strip.count - 1, 1, across.outputs - excess);
  }
};

// kernel[y, x, :] → its value at each pair of points.
struct WinogradKernel : ConfiguredKernel {
  explicit WinogradKernel(const Parameters& given) : ConfiguredKernel(given) {
    scratch_bytes = down.points * across.taps * piece * sizeof(float);
  }
  const TiledAxis down{table(parameters, "down")};
  const TiledAxis across{table(parameters, "across")};
  const Index channels = integer(parameters, "channels");
  const Index filters = integer(parameters, "filters");
  const Index plane = integer(parameters, "kernel_plane");
  const Index pitch = whole_vectors(filters);
  const Index channels_at_once = max(256 / filters, 1);
  const Index piece = whole_vectors(channels_at_once * filters) + kLanes<float>;

  void run(const Call& call) const override {
    auto* between = reinterpret_cast<float*>(call.scratch);
    const Transform first = evaluate(down.points, down.taps),
                    second = evaluate(across.points, across.taps);
    const Index tap = channels * filters;
    const Range own = thread_range(channels, call.thread);
    for (Index channel = own.begin; channel < own.end; channel += channels_at_once) {
      const Index count = min(channels_at_once, own.end - channel);
      first({.in = operand<float>(call, 0) + channel * filters,
             .in_stride = across.taps * tap,
             .out = between,
             .out_stride = across.taps * piece,
             .length = count * filters,
             .inner = {across.taps, tap, piece}});
      second({.in = between,
              .in_stride = piece,
              .out = operand<float>(call, 1) + channel * pitch,
              .out_stride = plane,
              .length = filters,
              .inner = {count, filters, pitch},
              .outer = {down.points, across.taps * piece, across.points * plane}});
    }
  }
};

}  // namespace

PYNET_KERNEL(winograd, make_for_float32<Winograd>)
PYNET_KERNEL(winograd_kernel, make_for_float32<WinogradKernel>)

}  // namespace pynet::PYNET_ISA
