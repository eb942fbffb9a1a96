// Convolution with one filter for each channel. Vectors run along the channels; each run is a tap.
#include "kernels/patches.h"

namespace pynet::PYNET_ISA {
namespace {

// Enough independent sums to hide the latency of a multiply-add.
constexpr int kTile = 8;

// y[pixel, channel] = Σ_tap x[pixel + tap, channel] × kernel[tap, channel]
template <class T>
struct Depthwise : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Patches patches{parameters};

  void run(const Call& call) const override {
    const Index channels = patches.filters, images = resolve(patches.images, call);
    const T* kernel = operand<T>(call, 1);
    for_thread_range_2d(images, patches.out_pixels(), call.thread, [&](Index image, Range pixels) {
      const T* x = operand<T>(call, 0) + image * patches.image_size();
      T* y = operand<T>(call, 2) + image * patches.out_pixels() * channels;
      for (Index pixel = pixels.begin; pixel < pixels.end; pixel += kTile) {
        const T* patch[kTile];
        PYNET_UNROLL for (int i = 0; i < kTile; ++i) {
          patch[i] = x + patches.pixels.data[min(pixel + i, pixels.end - 1)];
        }
        for (Index channel = 0; channel < channels; channel += kLanes<T>) {
          Vector<T> sums[kTile] = {};
          for (Index tap = 0; tap < patches.runs.size; ++tap) {
            const Vector<T> weight = load(kernel + tap * channels + channel);
            const Index at = patches.runs.data[tap] + channel;
            PYNET_UNROLL for (int i = 0; i < kTile; ++i) {
              sums[i] = multiply_add(load(patch[i] + at), weight, sums[i]);
            }
          }
          PYNET_UNROLL for (int i = 0; i < kTile; ++i) {
            if (pixel + i >= pixels.end) break;
            store(y + (pixel + i) * channels + channel, sums[i], channels - channel);
          }
        }
      }
    });
  }
};

// x[pixel + tap, channel] += gradient[pixel, channel] × kernel[tap, channel]
template <class T>
struct DepthwiseInputGradient : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Patches patches{parameters};

  void run(const Call& call) const override {
    const Index channels = patches.filters, images = resolve(patches.images, call);
    const Index* offsets = patches.pixels.data;
    for_thread_range_2d(images, patches.height, call.thread, [&](Index image, Range image_rows) {
      const T* gradient = operand<T>(call, 0) + image * patches.out_pixels() * channels;
      T* x = operand<T>(call, 2) + image * patches.image_size();
      fill(x + image_rows.begin * patches.image_row_size, T{0},
           (image_rows.end - image_rows.begin) * patches.image_row_size);
      for (Index tap = 0; tap < patches.runs.size; ++tap) {
        const Range pixels = patches.pixels_reaching(image_rows, tap);
        for (Index channel = 0; channel < channels; channel += kLanes<T>) {
          const Vector<T> weight = load(operand<T>(call, 1) + tap * channels + channel);
          T* start = x + patches.runs.data[tap] + channel;
          for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel) {
            T* target = start + offsets[pixel];
            const Vector<T> value = load(gradient + pixel * channels + channel);
            store(target, multiply_add(value, weight, load(target)), channels - channel);
          }
        }
      }
    });
  }
};

// kernel[tap, channel] = Σ_pixel x[pixel + tap, channel] × gradient[pixel, channel]
template <class T>
struct DepthwiseKernelGradient : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Patches patches{parameters};
  static constexpr int kTaps = 9;  // all of a 3×3 kernel at once
  static constexpr Index kBandPixels = kLongestChain / 2;

  void run(const Call& call) const override {
    const Index channels = patches.filters, taps = patches.runs.size;
    const Index images = resolve(patches.images, call);
    const Index vectors = divide_up(channels, kLanes<T>);
    for_thread_range_2d(divide_up(taps, kTaps), vectors, call.thread, [&](Index tile, Range own) {
      for (Index image = 0; image < max(images, 1); ++image) {
        const Index pixels = image < images ? patches.out_pixels() : 0;
        for (Index band = 0; band < max(pixels, 1); band += kBandPixels) {
          for (Index vector = own.begin; vector < own.end; ++vector) {
            add_band(call, image, {band, min(band + kBandPixels, pixels)}, tile * kTaps,
                     vector * kLanes<T>);
          }
        }
      }
    });
  }

  PYNET_INLINE void add_band(const Call& call, Index image, Range pixels, Index first_tap,
                             Index channel) const {
    const Index channels = patches.filters, taps = patches.runs.size;
    const T* x = operand<T>(call, 0) + image * patches.image_size() + channel;
    const T* gradient = operand<T>(call, 1) + image * patches.out_pixels() * channels + channel;
    const T* tap_start[kTaps];
    PYNET_UNROLL for (int i = 0; i < kTaps; ++i) {
      tap_start[i] = x + patches.runs.data[min(first_tap + i, taps - 1)];
    }
    Vector<T> sums[kTaps] = {};
    for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      const Vector<T> value = load(gradient + pixel * channels);
      const Index at = patches.pixels.data[pixel];
      PYNET_UNROLL for (int i = 0; i < kTaps; ++i) {
        sums[i] = multiply_add(load(tap_start[i] + at), value, sums[i]);
      }
    }
    const bool resume = call.accumulate || image > 0 || pixels.begin > 0;
    PYNET_UNROLL for (int i = 0; i < kTaps; ++i) {
      if (first_tap + i >= taps) break;
      T* target = operand<T>(call, 2) + (first_tap + i) * channels + channel;
      store(target, resume ? sums[i] + load(target) : sums[i], channels - channel);
    }
  }
};

}  // namespace

PYNET_KERNEL(depthwise, make_for_floats<Depthwise>)
PYNET_KERNEL(depthwise_input_gradient, make_for_floats<DepthwiseInputGradient>)
PYNET_KERNEL(depthwise_kernel_gradient, make_for_floats<DepthwiseKernelGradient>)

}  // namespace pynet::PYNET_ISA
