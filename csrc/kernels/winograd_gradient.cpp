// The gradient of a convolution's kernel by Winograd's method: see kernels/tiles.h.
#include "kernels/tiles.h"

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
    if (resolve(images, call) == 0) fill(sums, 0.0f, planes * sum_plane);
    const auto keep_all = [](const Strip&) { return false; };
    for_blocks(call, kSingleThread, keep_all, [&](const Block& block) {
      spread(call, operand<float>(call, 0), input, block, in_planes(call), in_plane);
      spread(call, operand<float>(call, 1), gradient, block, out_planes(call), out_plane);
      product.depth = block.tiles;
      for (Index plane = 0; plane < planes; ++plane) {
        product.a = in_planes(call) + plane * in_plane + own.begin;
        product.b = out_planes(call) + plane * out_plane;
        product.c = sums + plane * sum_plane;
        multiply(product);
      }
      product.resume = true;
    });

    const Index tap = channels * filters;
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
                      .add = call.accumulate});
    }
  }
};

}  // namespace

PYNET_KERNEL(winograd_kernel_gradient, make_for_float32<WinogradKernelGradient>)

}  // namespace pynet::PYNET_ISA
