// Convolution and its two gradients, as products over patches that are never copied.
#include "kernels/epilogue.h"
#include "kernels/feeds.h"
#include "kernels/patches.h"

namespace pynet::PYNET_ISA {
namespace {

// y[pixel, filter] = Σ_k patch[pixel, k] × kernel[k, filter]
template <class T>
struct Conv : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Patches patches{parameters};
  const Epilogue epilogue{parameters};
  const bool has_gaps = integer(parameters, "gaps");  // zeros in the kernel that stand for no tap

  void run(const Call& call) const override {
    Product<T> product{.columns = patches.group_filters(),
                       .depth = patches.run_length,
                       .a_rows = {.table = patches.pixels.data},
                       .segments = patches.runs,
                       .b_stride = patches.filters,
                       .c_rows = {patches.filters}};
    patches.for_bundles({0, resolve(patches.images, call)}, [&](Index image, Index count) {
      product.rows = count * patches.out_pixels();
      for (Index group = 0; group < patches.groups; ++group) {
        const Index column = group * product.columns;
        product.a =
            operand<T>(call, 0) + image * patches.image_size() + group * patches.group_channels;
        product.b = operand<T>(call, 1) + column;
        epilogue.attach(product, call, image * patches.out_pixels() * patches.filters, column);
        has_gaps ? multiply_with_gaps(product, call.thread) : multiply(product, call.thread);
      }
    });
  }

  // Each thread takes some pixels, and first looks for NaN and infinity under their patches.
  void multiply_with_gaps(Product<T> product, ThreadIndex thread) const {
    const auto [begin, end] = thread_range(product.rows, thread);
    if (begin == end) return;
    const Index* const starts = patches.pixels.data;
    const Index reach = patches.runs.data[patches.runs.size - 1] + patches.run_length;
    const Index size = starts[end - 1] + reach - starts[begin];
    const bool would_leak = find_non_finite(product.a + starts[begin], size) < size;
    product.rows = end - begin, product.a_rows.table += begin;
    product.c += begin * patches.filters;
    if (product.relu_mask) product.relu_mask += begin * patches.filters;
    would_leak ? multiply_around_gaps(product) : multiply(product);
  }
};

// patch[pixel, k] += Σ_filter gradient[pixel, filter] × transposed kernel[filter, k]
//
// Adding into the patches wastes no work on padding or strides, and keeps the vectors full when
// there are few channels. Threads own image rows of the input, so their writes never overlap.
template <class T>
struct ConvInputGradient : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Patches patches{parameters};
  // A whole image's pixels column by column, so that a tile never waits to add where it just wrote.
  const Table gradients_by_column = table(parameters, "gradients_by_column");
  const Table patches_by_column = table(parameters, "patches_by_column");

  void run(const Call& call) const override {
    Product<T> product{.columns = patches.run_length,
                       .depth = patches.group_filters(),
                       .a_rows = {patches.filters},
                       .b_stride = patches.patch_size(),
                       .add = true};
    const Index images = resolve(patches.images, call);
    for_thread_range_2d(images, patches.height, call.thread, [&](Index image, Range image_rows) {
      const T* gradient = operand<T>(call, 0) + image * patches.out_pixels() * patches.filters;
      T* result = operand<T>(call, 2) + image * patches.image_size();
      fill(result + image_rows.begin * patches.image_row_size, T{0},
           (image_rows.end - image_rows.begin) * patches.image_row_size);
      for (Index run = 0; run < patches.runs.size; ++run) {
        const Range pixels = patches.pixels_reaching(image_rows, run);
        product.rows = pixels.end - pixels.begin;
        const bool whole = product.rows == gradients_by_column.size;
        product.a_rows.table = whole ? gradients_by_column.data : nullptr;
        product.c_rows.table = whole ? patches_by_column.data : patches.pixels.data + pixels.begin;
        for (Index group = 0; group < patches.groups; ++group) {
          const Index filter = group * product.depth;
          product.a = gradient + pixels.begin * patches.filters + filter;
          product.b = operand<T>(call, 1) + filter * product.b_stride + run * patches.run_length;
          product.c = result + patches.runs.data[run] + group * patches.group_channels;
          multiply(product);
        }
      }
    });
  }
};

// kernel[k, filter] = Σ_pixel patch[pixel, k] × gradient[pixel, filter]
template <class T>
struct ConvKernelGradient : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Patches patches{parameters};
  const Table elements = table(parameters, "elements");  // the offset of each k within a patch
  const Table output_rows = table(parameters, "output_rows");  // of each one's first patch

  void run(const Call& call) const override {
    Product<T> product{.rows = patches.patch_size(),
                       .columns = patches.group_filters(),
                       .depth = patches.out_width,
                       .a_rows = {.table = elements.data},
                       .a_stride = patches.pixel_stride,
                       .b_stride = patches.filters,
                       .c_rows = {patches.filters},
                       .is_long = accumulates_long(call, patches.images, patches.out_pixels())};
    const auto add_images = [&](Index image, Index count) {
      product.segments = {output_rows.data, count * patches.out_height};
      product.resume = call.accumulate || image > 0;
      for (Index group = 0; group < patches.groups; ++group) {
        const Index column = group * product.columns;
        product.a =
            operand<T>(call, 0) + image * patches.image_size() + group * patches.group_channels;
        product.b = operand<T>(call, 1) + image * patches.out_pixels() * patches.filters + column;
        product.c = operand<T>(call, 2) + column;
        multiply(product, call.thread);
      }
    };
    const Index images = resolve(patches.images, call);
    if (images == 0) add_images(0, 0);
    patches.for_bundles({0, images}, add_images);
  }
};

}  // namespace

PYNET_KERNEL(conv, make_for_floats<Conv>)
PYNET_KERNEL(conv_input_gradient, make_for_floats<ConvInputGradient>)
PYNET_KERNEL(conv_kernel_gradient, make_for_floats<ConvKernelGradient>)

}  // namespace pynet::PYNET_ISA
