// The gradient of a convolution's kernel by Winograd's method: see kernels/tiles.h.
#include "kernels/outliers.h"

namespace pynet::PYNET_ISA {
namespace {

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
    const Range own = thread_range(channels, call.thread);
    if (own.begin == own.end) return;
    const Index pitch = whole_vectors(filters);
    float* const sums = reinterpret_cast<float*>(call.scratch) + scratch_floats();
    Product<float> product{.rows = own.end - own.begin,
                           .columns = pitch,
                           .a_rows = {1},
                           .a_stride = whole_vectors(channels),
                           .b_stride = pitch,
                           .c_rows = {pitch}};
    bool has_terms = call.accumulate;  // the kernel
    Index chained = 0;                 // the tiles in the sums
    const auto flush = [&] {
      transform_back(call, sums, own, has_terms);
      has_terms = true, chained = 0;
    };
    Outliers outliers(*this, operand<float>(call, 0));
    const auto divert = [&](const Strip& tile) {
      if (!outliers.are_in(tile)) return false;
      add_directly(call, tile, own, has_terms);
      return has_terms = true;
    };
    for_blocks(call, kSingleThread, divert, [&](const Block& block) {
      spread(call, operand<float>(call, 0), input, block, in_planes(call), in_plane);
      spread(call, operand<float>(call, 1), gradient, block, out_planes(call), out_plane);
      product.depth = block.tiles, product.resume = chained > 0;
      for (Index plane = 0; plane < planes; ++plane) {
        product.a = in_planes(call) + plane * in_plane + own.begin;
        product.b = out_planes(call) + plane * out_plane;
        product.c = sums + plane * sum_plane;
        multiply(product);
      }
      if ((chained += block.tiles) > kLongestChain / 4) flush();  // the transform magnifies errors
    });
    if (!chained && !has_terms) fill(sums, 0.0f, planes * sum_plane);
    if (chained || !has_terms) flush();
  }

  void add_directly(const Call& call, const Strip& tile, Range own, bool adds) const {
    copy_cells(operand<float>(call, 0), input, tile, down.points, row_buffer(call));
    copy_cells(operand<float>(call, 1), gradient, tile, down.outputs, out_planes(call));
    Index rows[kMaxPoints];
    for (Index y = 0; y < down.outputs; ++y) rows[y] = y * across.points * channels;
    Product<float> product{.rows = own.end - own.begin,
                           .columns = filters,
                           .depth = across.outputs,
                           .a_rows = {1},
                           .a_stride = channels,
                           .segments = {rows, down.outputs},
                           .b = out_planes(call),
                           .b_stride = filters,
                           .c_rows = {filters},
                           .add = adds};
    for (Index y = 0; y < down.taps; ++y) {
      for (Index x = 0; x < across.taps; ++x) {
        product.a = row_buffer(call) + (y * across.points + x) * channels + own.begin;
        product.c =
            operand<float>(call, 2) + ((y * across.taps + x) * channels + own.begin) * filters;
        multiply(product);
      }
    }
  }

  void transform_back(const Call& call, const float* sums, Range own, bool adds) const {
    const Index pitch = whole_vectors(filters), tap = channels * filters;
    for (Index channel = own.begin; channel < own.end; channel += strip_tiles) {
      const Index count = min(strip_tiles, own.end - channel), length = count * pitch;
      collect_down({.in = sums + (channel - own.begin) * pitch,
                    .in_stride = across.points * sum_plane,
                    .out = row_buffer(call),
                    .out_stride = buffer_stride,
                    .length = length,
                    .inner = {across.points, sum_plane, length}});
      collect_across({.in = row_buffer(call),
                      .in_stride = length,
                      .out = operand<float>(call, 2) + channel * filters,
                      .out_stride = tap,
                      .length = filters,
                      .inner = {count, pitch, filters},
                      .outer = {down.taps, buffer_stride, across.taps * tap},
                      .add = adds});
    }
  }
};

}  // namespace

PYNET_KERNEL(winograd_kernel_gradient, make_for_float32<WinogradKernelGradient>)

}  // namespace pynet::PYNET_ISA
