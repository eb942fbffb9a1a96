// Max and average pooling over NHWC images, and their gradients. Vectors run along the channels.
// A winner is the number of a cell within its window, row by row. Padding never takes part.
#include "kernels/pooling.h"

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
  Range cells(Index index) const {
    return {max(start(index), 0), min(start(index) + window, length)};
  }
  // Moves `over` on to the windows that contain `cell`, from those of any earlier cell.
  void advance(Range& over, Index cell) const {
    while (over.end < windows && start(over.end) <= cell) ++over.end;
    while (over.begin < over.end && start(over.begin) + window <= cell) ++over.begin;
  }

  Index length, windows, window, stride, padding;
};

template <class T>
struct Pooling : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size images = size(parameters, "images");
  const Axis down{table(parameters, "down")};
  const Axis across{table(parameters, "across")};
  const Index channels = integer(parameters, "channels");

  Vector<T> number(Index row, Index column, Index y, Index x) const {
    return splat<T>((y - down.start(row)) * across.window + x - across.start(column));
  }
  T area(Index row, Index column) const {
    const Range ys = down.cells(row), xs = across.cells(column);
    return (ys.end - ys.begin) * (xs.end - xs.begin);
  }

  // Calls visit(output offset, room, area, for_cells) for each vector of the pooled image, where
  // for_cells(each) calls each(input offset, cell number) on its window.
  template <class Visit>
  PYNET_INLINE void for_windows(const Call& call, Visit visit) const {
    for_share_of_grid(
        resolve(images, call), down.windows, call.share, [&](Index image, Range rows) {
          for (Index row = rows.begin; row < rows.end; ++row) {
            const Range ys = down.cells(row);
            for (Index column = 0; column < across.windows; ++column) {
              const Range xs = across.cells(column);
              const Index out = ((image * down.windows + row) * across.windows + column) * channels;
              for (Index channel = 0; channel < channels; channel += kLanes<T>) {
                visit(out + channel, channels - channel, area(row, column), [&](auto each) {
                  for (Index y = ys.begin; y < ys.end; ++y) {
                    Vector<T> cell = number(row, column, y, xs.begin);
                    Index at =
                        ((image * down.length + y) * across.length + xs.begin) * channels + channel;
                    for (Index x = xs.begin; x < xs.end; ++x, at += channels, cell += 1)
                      each(at, cell);
                  }
                });
              }
            }
          }
        });
  }

  // Sets each vector of the full-size image to the sum of term(pooled offset, cell number, area)
  // over the windows that contain it.
  template <class Term>
  PYNET_INLINE void sum_over_windows(const Call& call, T* result, Term term) const {
    for_share_of_grid(
        resolve(images, call), down.length, call.share, [&](Index image, Range lines) {
          Range rows{0, 0};
          for (Index y = lines.begin; y < lines.end; ++y) {
            down.advance(rows, y);
            Range columns{0, 0};
            T* target = result + (image * down.length + y) * across.length * channels;
            for (Index x = 0; x < across.length; ++x, target += channels) {
              across.advance(columns, x);
              for (Index channel = 0; channel < channels; channel += kLanes<T>) {
                Vector<T> sum{};
                for (Index row = rows.begin; row < rows.end; ++row) {
                  for (Index column = columns.begin; column < columns.end; ++column) {
                    const Index pixel = (image * down.windows + row) * across.windows + column;
                    sum += term(pixel * channels + channel, number(row, column, y, x),
                                area(row, column));
                  }
                }
                store(target + channel, sum, channels - channel);
              }
            }
          }
        });
  }
};

// x → maxima, [winners]
template <class T>
struct MaxPool : Pooling<T> {
  using Pooling<T>::Pooling;
  const bool keeps_winners = integer(this->parameters, "winners");

  void run(const Call& call) const override {
    const T* x = operand<T>(call, 0);
    T* maxima = operand<T>(call, 1);
    T* winners = keeps_winners ? operand<T>(call, 2) : nullptr;
    this->for_windows(call, [&](Index out, Index room, T, auto for_cells) {
      Contest<T> contest{};
      bool first = true;
      for_cells([&](Index at, Vector<T> cell) {
        if (first) contest = {load(x + at), cell};
        if (!first) contest.enter(load(x + at), cell);
        first = false;
      });
      store(maxima + out, contest.best, room);
      if (winners) store(winners + out, contest.winner, room);
    });
  }
};

// x, winners → the value of x at each winner
template <class T>
struct PickWinners : Pooling<T> {
  using Pooling<T>::Pooling;

  void run(const Call& call) const override {
    const T *x = operand<T>(call, 0), *winners = operand<T>(call, 1);
    this->for_windows(call, [&](Index out, Index room, T, auto for_cells) {
      Vector<T> picked{};
      for_cells([&](Index at, Vector<T> cell) {
        picked = load(winners + out) == cell ? load(x + at) : picked;
      });
      store(operand<T>(call, 2) + out, picked, room);
    });
  }
};

// gradient, winners → each gradient at its winner
template <class T>
struct MaxUnpool : Pooling<T> {
  using Pooling<T>::Pooling;

  void run(const Call& call) const override {
    const T *gradient = operand<T>(call, 0), *winners = operand<T>(call, 1);
    this->sum_over_windows(call, operand<T>(call, 2), [&](Index at, Vector<T> cell, T) {
      return load(winners + at) == cell ? load(gradient + at) : Vector<T>{};
    });
  }
};

template <class T>
struct AveragePool : Pooling<T> {
  using Pooling<T>::Pooling;

  void run(const Call& call) const override {
    const T* x = operand<T>(call, 0);
    this->for_windows(call, [&](Index out, Index room, T area, auto for_cells) {
      Vector<T> sum{};
      for_cells([&](Index at, Vector<T>) { sum += load(x + at); });
      store(operand<T>(call, 1) + out, sum / area, room);
    });
  }
};

// gradient → each gradient spread evenly over its window
template <class T>
struct AverageUnpool : Pooling<T> {
  using Pooling<T>::Pooling;

  void run(const Call& call) const override {
    const T* gradient = operand<T>(call, 0);
    this->sum_over_windows(call, operand<T>(call, 1),
                           [&](Index at, Vector<T>, T area) { return load(gradient + at) / area; });
  }
};

}  // namespace

PYNET_KERNEL(max_pool, make_for_floats<MaxPool>)
PYNET_KERNEL(pick_winners, make_for_floats<PickWinners>)
PYNET_KERNEL(max_unpool, make_for_floats<MaxUnpool>)
PYNET_KERNEL(average_pool, make_for_floats<AveragePool>)
PYNET_KERNEL(average_unpool, make_for_floats<AverageUnpool>)

}  // namespace pynet::PYNET_ISA
