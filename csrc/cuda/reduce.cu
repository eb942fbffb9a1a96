// Reductions over the middle axis of x[outer, length, inner], and softmax along the last.
#include <limits>

#include "cuda/elementary.h"
#include "cuda/site.h"

namespace pynet::cuda {
namespace {

constexpr Index kFoldLength = 64;  // the elements that one thread folds

// Folds in rounds, as a tree, which also keeps the rounding error of a sum small.
template <class T, bool IsSum>
void reduce(const Site& site, T identity) {
  const Index outer = site.count("outer"), inner = site.count("inner");
  const T* x = site.operand<T>(0);
  for (Index length = site.count("length");;) {
    const Index pieces = std::max<Index>(divide_up(length, kFoldLength), 1);
    T* const y = pieces == 1 ? site.operand<T>(1) : site.allocate<T>(outer * pieces * inner);
    site.for_each(outer * pieces * inner, [=] PYNET_DEVICE(Index i) {
      const T* const values = x + i / inner / pieces * length * inner + i % inner;
      T result = identity;
      for (Index k = i / inner % pieces; k < length; k += pieces) {
        result = IsSum ? result + values[k * inner] : maximum(result, values[k * inner]);
      }
      y[i] = result;
    });
    if (pieces == 1) return;
    x = y, length = pieces;
  }
}

template <class T>
void sum(const Site& site) {
  reduce<T, true>(site, 0);
}

template <class T>
void max(const Site& site) {
  using Limits = std::numeric_limits<T>;
  reduce<T, false>(site, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
}

// The first largest element wins, or the first NaN.
template <class T>
void argmax(const Site& site) {
  const Index length = site.count("length"), inner = site.count("inner");
  const T* const x = site.operand<T>(0);
  Index* const indices = site.operand<Index>(1);
  site.for_each(site.count("outer") * inner, [=] PYNET_DEVICE(Index i) {
    const T* const values = x + i / inner * length * inner + i % inner;
    Index best_index = 0;
    for (Index k = 1; k < length; ++k) {
      const T best = values[best_index * inner];
      if (best == best && !(values[k * inner] <= best)) best_index = k;
    }
    indices[i] = best_index;
  });
}

// The softmax of one matrix row of logits.
template <class T>
struct SoftmaxRow {
  PYNET_DEVICE SoftmaxRow(const T* first, Index classes)
      : logits(first), peak(classes ? first[0] : 0) {
    for (Index k = 1; k < classes; ++k) peak = maximum(peak, logits[k]);
    double total = 0;  // there may be many classes
    for (Index k = 0; k < classes; ++k) total += exp(logits[k] - peak);
    sum = static_cast<T>(total);
  }
  PYNET_DEVICE T probability(Index k) const { return exp(logits[k] - peak) / sum; }
  PYNET_DEVICE T negative_log_probability(Index k) const { return peak - logits[k] + log(sum); }

  const T* logits;
  T peak, sum;
};

// logits → softmax, or its logarithm
template <class T>
void softmax(const Site& site) {
  const Index classes = site.integer("classes");
  const bool logarithm = site.integer("log");
  const T* const logits = site.operand<T>(0);
  T* const result = site.operand<T>(1);
  site.for_each(site.count("matrix_rows"), [=] PYNET_DEVICE(Index i) {
    const SoftmaxRow<T> row(logits + i * classes, classes);
    for (Index k = 0; k < classes; ++k) {
      result[i * classes + k] = logarithm ? -row.negative_log_probability(k) : row.probability(k);
    }
  });
}

// logits, labels → -log softmax[label], [its gradient, softmax - one_hot(label)]
template <class T>
void softmax_cross_entropy(const Site& site) {
  Control* const control = site.control;
  const Index classes = site.integer("classes"), tag = site.integer("tag");
  const Index labels_per_row = site.factor("matrix_rows");
  const T *const logits = site.operand<T>(0), *const labels = site.operand<T>(1);
  T* const losses = site.operand<T>(2);
  T* const gradients = site.integer("gradient") ? site.operand<T>(3) : nullptr;
  site.for_each(site.count("matrix_rows"), [=] PYNET_DEVICE(Index i) {
    if (!is_index(labels[i], classes)) return control->report(tag, i / labels_per_row, labels[i]);
    const SoftmaxRow<T> row(logits + i * classes, classes);
    const auto label = static_cast<Index>(labels[i]);
    losses[i] = row.negative_log_probability(label);
    for (Index k = 0; gradients && k < classes; ++k) {
      gradients[i * classes + k] = row.probability(k) - (k == label);
    }
  });
}

}  // namespace

PYNET_FOR_ALL_TYPES(sum)
PYNET_FOR_ALL_TYPES(max)
PYNET_FOR_ALL_TYPES(argmax)
PYNET_FOR_FLOATS(softmax)
PYNET_FOR_FLOATS(softmax_cross_entropy)

}  // namespace pynet::cuda
