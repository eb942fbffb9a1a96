// Layer normalization without its scale and offset, and its gradient, along the last axis.
#include "kernels/fold.h"

namespace pynet::PYNET_ISA {
namespace {

constexpr Index kBlockElements = 4096;  // summed by themselves, which keeps each chain short

template <class T>
struct RescaleFamily : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size matrix_rows = size(parameters, "matrix_rows");
  const Index width = integer(parameters, "width");
  const bool centers = integer(parameters, "centers");
  const T fraction = T{1} / width;

  // In every lane, the mean over a row of term(first element of a vector).
  template <class Term>
  PYNET_INLINE Vector<T> mean_of(Term term) const {
    const Index last = (width - 1) / kLanes<T> * kLanes<T>;
    Vector<T> total = lane_numbers<T>() < static_cast<T>(width - last) ? term(last) : Vector<T>{};
    for (Index i = 0; i < last;) {
      Vector<T> sum{};
      for (const Index end = min(i + kBlockElements, last); i < end; i += kLanes<T>) sum += term(i);
      total += sum;
    }
    return fold_lanes(total, Add{}) * fraction;
  }
};

// x, epsilon → (x - mean) × precision, [precision]
template <class T>
struct Rescale : RescaleFamily<T> {
  using RescaleFamily<T>::RescaleFamily;
  const bool keeps_precision = integer(this->parameters, "precision");

  void run(const Call& call) const override {
    const Index width = this->width;
    const T epsilon = *operand<T>(call, 1);
    const Range own = thread_range(resolve(this->matrix_rows, call), call.thread);
    for (Index row = own.begin; row < own.end; ++row) {
      const T* const x = operand<T>(call, 0) + row * width;
      T* const unit = operand<T>(call, 2) + row * width;
      const Vector<T> mean =
          this->centers ? this->mean_of([&](Index i) { return load(x + i); }) : Vector<T>{};
      const Vector<T> variance =
          this->mean_of([&](Index i) { return (load(x + i) - mean) * (load(x + i) - mean); });
      const T precision = 1 / square_root(variance + epsilon)[0];
      for (Index i = 0; i < width; i += kLanes<T>)
        store(unit + i, (load(x + i) - mean) * precision, width - i);
      if (keeps_precision) operand<T>(call, 3)[row] = precision;
    }
  }
};

// the two results of Rescale, upstream → the gradient of x
template <class T>
struct RescaleGradient : RescaleFamily<T> {
  using RescaleFamily<T>::RescaleFamily;

  void run(const Call& call) const override {
    const Index width = this->width;
    const Range own = thread_range(resolve(this->matrix_rows, call), call.thread);
    for (Index row = own.begin; row < own.end; ++row) {
      const T* const unit = operand<T>(call, 0) + row * width;
      const T* const upstream = operand<T>(call, 2) + row * width;
      T* const result = operand<T>(call, 3) + row * width;
      const T precision = operand<T>(call, 1)[row];
      const Vector<T> mean =
          this->centers ? this->mean_of([&](Index i) { return load(upstream + i); }) : Vector<T>{};
      const Vector<T> slope =
          this->mean_of([&](Index i) { return load(upstream + i) * load(unit + i); });
      for (Index i = 0; i < width; i += kLanes<T>) {
        const Vector<T> rest = multiply_add(load(unit + i), -slope, load(upstream + i) - mean);
        store(result + i, rest * precision, width - i);
      }
    }
  }
};

}  // namespace

PYNET_KERNEL(rescale, make_for_floats<Rescale>)
PYNET_KERNEL(rescale_gradient, make_for_floats<RescaleGradient>)

}  // namespace pynet::PYNET_ISA
