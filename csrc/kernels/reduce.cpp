// Reductions over the middle axis: y[outer, inner] = fold of x[outer, :, inner].
#include "kernels/fold.h"

namespace pynet::PYNET_ISA {
namespace {

constexpr Index kLeastBand = 64;  // fewer rows or columns stay in cache when read by columns

struct Reduction : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size outer_size = size(parameters, "outer");
  const Size length_size = size(parameters, "length");
  const Size inner_size = size(parameters, "inner");
  const Index stride = integer(parameters, "stride");  // along the middle axis
};

template <class Fold, class T>
struct Reduce : Reduction {
  using Reduction::Reduction;

  void run(const Call& call) const override {
    constexpr Fold fold;
    const Index outer = resolve(outer_size, call), length = resolve(length_size, call);
    const Index inner = resolve(inner_size, call);
    const T* x = operand<T>(call, 0);
    T* y = operand<T>(call, 1);
    if (stride == 1) {
      const Range rows = thread_range(outer * inner, call.thread);
      for (Index row = rows.begin; row < rows.end; ++row) {
        const T value = fold_contiguous<Fold>(x + row * length, length);
        y[row] = call.accumulate ? fold(y[row], value) : value;
      }
      return;
    }
    for_thread_range_2d(
        outer, divide_up(inner, kLanes<T>), call.thread, [&](Index outer_index, Range own) {
          const bool by_bands = stride >= kLeastBand && length >= kLeastBand;
          for (Index vector = own.begin; vector < own.end;) {
            const Index count = by_bands ? min(kBandVectors, own.end - vector) : 1;
            const T* from = x + outer_index * length * stride + vector * kLanes<T>;
            Vector<T> values[kBandVectors];
            if (by_bands) {
              fold_band<Fold>(from, length, stride, values, count);
            } else {
              values[0] = fold_vectors<Fold>(from, length, stride);
            }
            for (Index v = 0; v < count; ++v, ++vector) {
              T* target = y + outer_index * inner + vector * kLanes<T>;
              const Vector<T> value = call.accumulate ? fold(load(target), values[v]) : values[v];
              store(target, value, inner - vector * kLanes<T>);
            }
          }
        });
  }
};

template <class T>
using Sum = Reduce<Add, T>;
template <class T>
using Max = Reduce<Maximum, T>;

// The first largest element wins, or the first NaN, as in NumPy.
template <class T>
struct Argmax : Reduction {
  using Reduction::Reduction;

  void run(const Call& call) const override {
    const Index length = resolve(length_size, call), inner = resolve(inner_size, call);
    for_thread_range_2d(resolve(outer_size, call), inner, call.thread,
                        [&](Index outer_index, Range own) {
                          for (Index i = own.begin; i < own.end; ++i) {
                            const T* x = operand<T>(call, 0) + outer_index * length * stride + i;
                            const bool is_long = stride == 1 && length >= 4 * kLanes<T>;
                            operand<Index>(call, 1)[outer_index * inner + i] =
                                is_long ? by_vectors(x, length) : one_by_one(x, length);
                          }
                        });
  }

  Index one_by_one(const T* x, Index length) const {
    T best = length > 0 ? x[0] : 0;
    Index best_index = 0;
    for (Index k = 1; k < length && best == best; ++k) {
      const T value = x[k * stride];
      best_index +=
          (k - best_index) * !(value <= best);  // arithmetic, as a branch would mispredict
      best = best > value ? best : value;
    }
    return best_index;
  }

  // The maximum is NaN if any element is.
  static Index by_vectors(const T* x, Index length) {
    const T peak = fold_contiguous<Maximum>(x, length);
    Index k = 0;
    for (; k + kLanes<T> < length; k += kLanes<T>) {
      const Vector<T> value = load(x + k);
      if (differences(reinterpret_cast<Floats>((value == peak) | (value != value)), Floats{}))
        break;
    }
    while (k + 1 < length && x[k] != peak && x[k] == x[k]) ++k;
    return k;
  }
};

}  // namespace

PYNET_KERNEL(sum, make_for_all_types<Sum>)
PYNET_KERNEL(max, make_for_all_types<Max>)
PYNET_KERNEL(argmax, make_for_all_types<Argmax>)

}  // namespace pynet::PYNET_ISA
