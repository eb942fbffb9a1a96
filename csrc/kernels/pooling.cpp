// Max and average pooling over NHWC images, and their gradients. Vectors run along the channels.
// An argmax index numbers a cell within its window, in row-major order. Padding never takes part.
#include "kernels/common.h"

namespace pynet::PYNET_ISA {
namespace {

// The windows along one axis of an image.
struct Axis {
  explicit Axis(Table values)
      : length(values.data[0]),
        windows(values.data[1]),
        window(values.data[2]),
        stride(values.data[3]),
        padding(values.data[4]) {}

  Index start(Index index) const { return index * stride - padding; }
  // The cells of a window that lie in the image, counted from the window's start.
  Range cells(Index index) const {
    return {max(-start(index), 0), min(length - start(index), window)};
  }
  bool is_pairs() const { return window == 2 && stride == 2 && 2 * windows <= length; }

  Index length, windows, window, stride, padding;
};

// One vector of channels of one window.
template <class T>
struct Window {
  Index origin;  // of cell 0 in the full-size image, which may lie in the padding
  Index pooled;  // its offset in the pooled image
  Index room;    // the channels left from here
  Range ys, xs;
  Index width, row_stride, cell_stride;

  T area() const { return (ys.end - ys.begin) * (xs.end - xs.begin); }

  // Calls visit(offset, number) for each cell, row by row.
  template <class Visit>
  PYNET_INLINE void for_cells(Visit visit) const {
    for (Index y = ys.begin; y < ys.end; ++y) {
      for (Index x = xs.begin; x < xs.end; ++x) {
        visit(origin + y * row_stride + x * cell_stride, splat<T>(y * width + x));
      }
    }
  }
};

template <class T>
struct Pooling : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size images = size(parameters, "images");
  const Axis down{table(parameters, "down")};
  const Axis across{table(parameters, "across")};
  const Index channels = integer(parameters, "channels");
  const bool two_by_two = down.is_pairs() && across.is_pairs();

  // With TwoByTwo the window's shape is a constant, and its loops unroll.
  template <bool TwoByTwo, class Visit>
  PYNET_INLINE void for_windows(Index image, Range rows, Visit visit) const {
    const Axis ys = down, xs = across;  // copies stay in registers across stores
    const Index depth = channels, image_row_size = xs.length * depth;
    constexpr Range both{0, 2};
    for (Index row = rows.begin; row < rows.end; ++row) {
      Index origin = (image * ys.length + ys.start(row)) * image_row_size - xs.padding * depth;
      Index pooled = (image * ys.windows + row) * xs.windows * depth;
      for (Index column = 0; column < xs.windows;
           ++column, origin += xs.stride * depth, pooled += depth) {
        for (Index channel = 0; channel < depth; channel += kLanes<T>) {
          visit(Window<T>{origin + channel, pooled + channel, depth - channel,
                          TwoByTwo ? both : ys.cells(row), TwoByTwo ? both : xs.cells(column),
                          TwoByTwo ? 2 : xs.window, image_row_size, depth});
        }
      }
    }
  }

  template <class Visit>
  PYNET_INLINE void pool(const Call& call, Visit visit) const {
    for_thread_range_2d(resolve(images, call), down.windows, call.thread,
                        [&](Index image, Range rows) {
                          two_by_two ? for_windows<true>(image, rows, visit)
                                     : for_windows<false>(image, rows, visit);
                        });
  }

  // Makes each cell of the result the sum of term(window)(number) over the windows that hold it.
  template <class Term>
  PYNET_INLINE void unpool(const Call& call, T* result, Term term) const {
    const Index image_row_size = across.length * channels;
    // Threads own rows of windows if those don't overlap, and otherwise whole images.
    const bool apart = down.window <= down.stride;
    for_thread_range_2d(
        resolve(images, call), apart ? down.windows : 1, call.thread, [&](Index image, Range own) {
          const Range rows = apart ? own : Range{0, down.windows};
          const Index first = rows.begin == 0 ? 0 : down.start(rows.begin);
          const Index end = rows.end == down.windows ? down.length : down.start(rows.end);
          const bool covered = two_by_two && 2 * across.windows == across.length;
          const Index unwritten = covered ? 2 * rows.end : first;
          fill(result + (image * down.length + unwritten) * image_row_size, T{0},
               (end - unwritten) * image_row_size);
          const auto write = [&](auto adds) {
            return [=](const Window<T>& window) __attribute__((always_inline)) {
              const auto value = term(window);
              window.for_cells([&](Index at, Vector<T> number) {
                store(result + at, adds ? load(result + at) + value(number) : value(number),
                      window.room);
              });
            };
          };
          if (two_by_two) return for_windows<true>(image, rows, write(std::false_type{}));
          if (apart && across.window <= across.stride)
            return for_windows<false>(image, rows, write(std::false_type{}));
          for_windows<false>(image, rows, write(std::true_type{}));
        });
  }
};

// x → maxima, [argmax indices]. The first of equal values wins, and NaN beats everything.
template <class T>
struct MaxPool : Pooling<T> {
  using Pooling<T>::Pooling;
  const bool keeps_argmax = integer(this->parameters, "argmax_indices");

  void run(const Call& call) const override {
    const T* x = operand<T>(call, 0);
    T* maxima = operand<T>(call, 1);
    T* argmax_indices = keeps_argmax ? operand<T>(call, 2) : nullptr;
    this->pool(call, [=](const Window<T>& window) __attribute__((always_inline)) {
      Vector<T> best{}, argmax{}, nan{};
      bool first = true;
      window.for_cells([&](Index at, Vector<T> number) {
        const Vector<T> value = load(x + at);
        argmax = first ? number : value > best ? number : argmax;
        best = first ? value : value > best ? value : best;
        nan = value != value ? value : nan;
        first = false;
      });
      store(maxima + window.pooled, nan != nan ? nan : best, window.room);
      if (argmax_indices) store(argmax_indices + window.pooled, argmax, window.room);
    });
  }
};

// x, argmax indices → the value of x at each index
template <class T>
struct TakeAtArgmax : Pooling<T> {
  using Pooling<T>::Pooling;

  void run(const Call& call) const override {
    const T *x = operand<T>(call, 0), *argmax_indices = operand<T>(call, 1);
    this->pool(call, [&](const Window<T>& window) {
      Vector<T> picked{};
      window.for_cells([&](Index at, Vector<T> number) {
        picked = load(argmax_indices + window.pooled) == number ? load(x + at) : picked;
      });
      store(operand<T>(call, 2) + window.pooled, picked, window.room);
    });
  }
};

// gradient, argmax indices → each gradient scattered to its index
template <class T>
struct MaxUnpool : Pooling<T> {
  using Pooling<T>::Pooling;

  void run(const Call& call) const override {
    const T *gradients = operand<T>(call, 0), *argmax_indices = operand<T>(call, 1);
    this->unpool(call, operand<T>(call, 2), [=](const Window<T>& window) {
      const Vector<T> gradient = load(gradients + window.pooled),
                      argmax = load(argmax_indices + window.pooled);
      return [=](Vector<T> number) { return argmax == number ? gradient : Vector<T>{}; };
    });
  }
};

template <class T>
struct AveragePool : Pooling<T> {
  using Pooling<T>::Pooling;

  void run(const Call& call) const override {
    const T* x = operand<T>(call, 0);
    T* means = operand<T>(call, 1);
    this->pool(call, [=](const Window<T>& window) __attribute__((always_inline)) {
      CompensatedSum<Vector<T>> sum;
      if (window.area() > kLongestChain) {
        window.for_cells([&](Index at, Vector<T>) { sum.add(load(x + at)); });
      } else {
        window.for_cells([&](Index at, Vector<T>) { sum.value += load(x + at); });
      }
      store(means + window.pooled, sum.value / window.area(), window.room);
    });
  }
};

// gradient → each gradient spread evenly over its window
template <class T>
struct AverageUnpool : Pooling<T> {
  using Pooling<T>::Pooling;

  void run(const Call& call) const override {
    const T* gradients = operand<T>(call, 0);
    this->unpool(call, operand<T>(call, 1), [=](const Window<T>& window) {
      const Vector<T> part = load(gradients + window.pooled) / window.area();
      return [=](Vector<T>) { return part; };
    });
  }
};

}  // namespace

PYNET_KERNEL(max_pool, make_for_floats<MaxPool>)
PYNET_KERNEL(take_at_argmax, make_for_floats<TakeAtArgmax>)
PYNET_KERNEL(max_unpool, make_for_floats<MaxUnpool>)
PYNET_KERNEL(average_pool, make_for_floats<AveragePool>)
PYNET_KERNEL(average_unpool, make_for_floats<AverageUnpool>)

}  // namespace pynet::PYNET_ISA
