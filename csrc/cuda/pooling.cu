// Max and average pooling over NHWC images, and their gradients: a thread for each result.
// An argmax index numbers a cell within its window, in row-major order. Padding never takes part.
#include "cuda/site.h"

namespace pynet::cuda {
namespace {

struct Pooling {
  static Pooling of(const Site& site) {
    return {Axis::of(site.table("down")), Axis::of(site.table("across")), site.count("images"),
            site.integer("channels")};
  }

  Index pooled_size() const { return images * down.windows * across.windows * channels; }
  Index full_size() const { return images * down.length * across.length * channels; }

  // Calls visit(offset, number) for each cell in the window of a pooled element.
  template <class Visit>
  PYNET_DEVICE void for_cells(Index i, Visit visit) const {
    for_taps(
        i, {down.windows, across.windows}, {down.length, across.length},
        [](const Axis& axis, Index at, Index tap) { return axis.cell(at, tap); }, visit);
  }

  // Calls visit(pooled offset, the element's number there) for each window that holds an element.
  template <class Visit>
  PYNET_DEVICE void for_windows(Index i, Visit visit) const {
    for_taps(
        i, {down.length, across.length}, {down.windows, across.windows},
        [](const Axis& axis, Index at, Index tap) { return axis.window(at, tap); }, visit);
  }

  struct Grid {
    Index height, width;
  };

  // Follows each tap from an element of one grid to the other. `link` is negative if it leads out.
  template <class Link, class Visit>
  PYNET_DEVICE void for_taps(Index i, Grid from, Grid to, Link link, Visit visit) const {
    const Index pixel = i / channels, image_row = pixel / from.width;
    for (Index number = 0; number < down.taps * across.taps; ++number) {
      const Index y = link(down, image_row % from.height, number / across.taps);
      const Index x = link(across, pixel % from.width, number % across.taps);
      const Index reached = (image_row / from.height * to.height + y) * to.width + x;
      if (y >= 0 && x >= 0) visit(reached * channels + i % channels, number);
    }
  }

  // The cells in the window of a pooled element.
  PYNET_DEVICE Index area(Index i) const {
    const Index window = i / channels;
    return extent(down, window / across.windows % down.windows) *
           extent(across, window % across.windows);
  }
  static PYNET_DEVICE Index extent(const Axis& axis, Index window) {
    const Index start = window * axis.stride - axis.padding;
    return minimum(start + axis.taps, axis.length) - relu(start);
  }

  Axis down, across;
  Index images, channels;
};

// x → maxima, [argmax indices]. The first of equal values wins, and NaN beats everything.
template <class T>
void max_pool(const Site& site) {
  const auto pooling = Pooling::of(site);
  const T* const x = site.operand<T>(0);
  T* const maxima = site.operand<T>(1);
  T* const argmax_indices = site.integer("argmax_indices") ? site.operand<T>(2) : nullptr;
  site.for_each(pooling.pooled_size(), [=] PYNET_DEVICE(Index i) {
    T best = 0;
    Index argmax = -1;
    pooling.for_cells(i, [&](Index at, Index number) {
      if (argmax < 0 || (best == best && !(x[at] <= best))) best = x[at], argmax = number;
    });
    maxima[i] = best;
    if (argmax_indices) argmax_indices[i] = static_cast<T>(argmax);
  });
}

// x, argmax indices → the element of x at each index
template <class T>
void take_at_argmax(const Site& site) {
  const auto pooling = Pooling::of(site);
  const T *const x = site.operand<T>(0), *const argmax_indices = site.operand<T>(1);
  T* const picked = site.operand<T>(2);
  site.for_each(pooling.pooled_size(), [=] PYNET_DEVICE(Index i) {
    pooling.for_cells(i, [&](Index at, Index number) {
      if (argmax_indices[i] == number) picked[i] = x[at];
    });
  });
}

// gradient, argmax indices → each gradient scattered to its index
template <class T>
void max_unpool(const Site& site) {
  const auto pooling = Pooling::of(site);
  const T *const gradients = site.operand<T>(0), *const argmax_indices = site.operand<T>(1);
  T* const result = site.operand<T>(2);
  site.for_each(pooling.full_size(), [=] PYNET_DEVICE(Index i) {
    T sum = 0;
    pooling.for_windows(i, [&](Index at, Index number) {
      if (argmax_indices[at] == number) sum += gradients[at];
    });
    result[i] = sum;
  });
}

template <class T>
void average_pool(const Site& site) {
  const auto pooling = Pooling::of(site);
  const T* const x = site.operand<T>(0);
  T* const means = site.operand<T>(1);
  site.for_each(pooling.pooled_size(), [=] PYNET_DEVICE(Index i) {
    CompensatedSum<T> sum;
    pooling.for_cells(i, [&](Index at, Index) { sum.add(x[at]); });
    means[i] = sum.value / pooling.area(i);
  });
}

// gradient → each gradient spread evenly over its window
template <class T>
void average_unpool(const Site& site) {
  const auto pooling = Pooling::of(site);
  const T* const gradients = site.operand<T>(0);
  T* const result = site.operand<T>(1);
  site.for_each(pooling.full_size(), [=] PYNET_DEVICE(Index i) {
    T sum = 0;
    pooling.for_windows(i, [&](Index at, Index) { sum += gradients[at] / pooling.area(at); });
    result[i] = sum;
  });
}

}  // namespace

PYNET_FOR_FLOATS(max_pool)
PYNET_FOR_FLOATS(take_at_argmax)
PYNET_FOR_FLOATS(max_unpool)
PYNET_FOR_FLOATS(average_pool)
PYNET_FOR_FLOATS(average_unpool)

}  // namespace pynet::cuda
