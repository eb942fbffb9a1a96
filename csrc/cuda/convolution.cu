// A convolution of NHWC images and its two gradients, each as one matrix product for each group.
// The kernel is [tap down, tap across, channel of a group, filter].
#include "cuda/product.h"

namespace pynet::cuda {
namespace {

template <class T>
struct Convolution {
  static Convolution of(const Site& site) {
    const Index groups = site.integer("groups");
    return {site.operand<T>(0),
            site.operand<T>(1),
            Epilogue<T>::of(site),
            Axis::of(site.table("down")),
            Axis::of(site.table("across")),
            site.count("images"),
            groups,
            site.integer("channels") / groups,
            site.integer("filters") / groups};
  }

  Index windows() const { return images * down.windows * across.windows; }
  Index taps() const { return down.taps * across.taps; }

  // Element (tap, channel) of a window over the first operand.
  PYNET_DEVICE T patch(Index group, Index window, Index element) const {
    const Index tap = element / channels, image_row = window / across.windows;
    const Index y = down.cell(image_row % down.windows, tap / across.taps);
    const Index x = across.cell(window % across.windows, tap % across.taps);
    if (y < 0 || x < 0) return 0;
    const Index pixel = (image_row / down.windows * down.length + y) * across.length + x;
    return first[(pixel * groups + group) * channels + element % channels];
  }

  // The offset in an array whose last axis is all the filters.
  PYNET_DEVICE Index by_filter(Index group, Index row, Index filter) const {
    return (row * groups + group) * filters + filter;
  }

  const T *first, *second;
  Epilogue<T> epilogue;
  Axis down, across;
  Index images, groups;
  Index channels, filters;  // of one group
};

// images, kernel → [window, filter]
template <class T>
struct Forward : Convolution<T> {
  PYNET_DEVICE T a(Index group, Index window, Index element) const {
    return this->patch(group, window, element);
  }
  PYNET_DEVICE T b(Index group, Index element, Index filter) const {
    return this->second[this->by_filter(group, element, filter)];
  }
  PYNET_DEVICE void finish(Index group, Index window, Index filter, T sum) const {
    this->epilogue.write(this->by_filter(group, window, filter), this->by_filter(group, 0, filter),
                         sum);
  }
  Shape shape;
};

// images, gradient → [(tap, channel), filter]
template <class T>
struct KernelGradient : Forward<T> {
  PYNET_DEVICE T a(Index group, Index element, Index window) const {
    return this->patch(group, window, element);
  }
};

// gradient, kernel → [pixel, channel], summed over (tap, filter)
template <class T>
struct InputGradient : Convolution<T> {
  PYNET_DEVICE T a(Index group, Index pixel, Index k) const {
    const Axis &ys = this->down, &xs = this->across;
    const Index tap = k / this->filters, image_row = pixel / xs.length;
    const Index y = ys.window(image_row % ys.length, tap / xs.taps);
    const Index x = xs.window(pixel % xs.length, tap % xs.taps);
    if (y < 0 || x < 0) return 0;
    const Index window = (image_row / ys.length * ys.windows + y) * xs.windows + x;
    return this->first[this->by_filter(group, window, k % this->filters)];
  }
  PYNET_DEVICE T b(Index group, Index k, Index channel) const {
    const Index element = k / this->filters * this->channels + channel;
    return this->second[this->by_filter(group, element, k % this->filters)];
  }
  PYNET_DEVICE void finish(Index group, Index pixel, Index channel, T sum) const {
    this->epilogue.output[(pixel * this->groups + group) * this->channels + channel] = sum;
  }
  Shape shape;
};

template <class T>
void conv(const Site& site) {
  const auto c = Convolution<T>::of(site);
  multiply<T>(site, Forward<T>{c, {c.groups, c.windows(), c.filters, c.taps() * c.channels}});
}

template <class T>
void conv_kernel_gradient(const Site& site) {
  const auto c = Convolution<T>::of(site);
  multiply<T>(site,
              KernelGradient<T>{{c, {c.groups, c.taps() * c.channels, c.filters, c.windows()}}});
}

template <class T>
void conv_input_gradient(const Site& site) {
  const auto c = Convolution<T>::of(site);
  const Index pixels = c.images * c.down.length * c.across.length;
  multiply<T>(site, InputGradient<T>{c, {c.groups, pixels, c.channels, c.taps() * c.filters}});
}

}  // namespace

PYNET_FOR_FLOATS(conv)
PYNET_FOR_FLOATS(conv_kernel_gradient)
PYNET_FOR_FLOATS(conv_input_gradient)

}  // namespace pynet::cuda
