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
      const T* const line = x + i / inner / pieces * length * inner + i % inner;
      T result = identity;
      for (Index k = i / inner % pieces; k < length; k += pieces) {
        result = IsSum ? result + line[k * inner] : maximum(result, line[k * inner]);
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
  Index* const winners = site.operand<Index>(1);
  site.for_each(site.count("outer") * inner, [=] PYNET_DEVICE(Index i) {
    const T* const line = x + i / inner * length * inner + i % inner;
    Index winner = 0;
    for (Index k = 1; k < length; ++k) {
      const T best = line[winner * inner];
      if (best == best && !(line[k * inner] <= best)) winner = k;
    }
    winners[i] = winner;
  });
}

// One line of logits.
template <class T>
struct Line {
  PYNET_DEVICE Line(const T* first, Index classes) : logits(first), peak(classes ? first[0] : 0) {
    for (Index k = 1; k < classes; ++k) peak = maximum(peak, logits[k]);
    double total = 0;  // there may be many classes
    for (Index k = 0; k < classes; ++k) total += exp(logits[k] - peak);
    sum = static_cast<T>(total);
  }
  PYNET_DEVICE T probability(Index k) const { return exp(logits[k] - peak) / sum; }
  PYNET_DEVICE T surprise(Index k) const { return peak - logits[k] + log(sum); }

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
  site.for_each(site.count("lines"), [=] PYNET_DEVICE(Index i) {
    const Line<T> line(logits + i * classes, classes);
    for (Index k = 0; k < classes; ++k) {
      result[i * classes + k] = logarithm ? -line.surprise(k) : line.probability(k);
    }
  });
}

// logits, labels → -log softmax[label], [softmax - one_hot(label)]
template <class T>
void softmax_cross_entropy(const Site& site) {
  Control* const control = site.control;
  const Index classes = site.integer("classes"), tag = site.integer("tag");
  const Index lines_per_row = site.factor("lines");
  const T *const logits = site.operand<T>(0), *const labels = site.operand<T>(1);
  T* const losses = site.operand<T>(2);
  T* const residuals = site.integer("residual") ? site.operand<T>(3) : nullptr;
  site.for_each(site.count("lines"), [=] PYNET_DEVICE(Index i) {
    if (!is_index(labels[i], classes)) return control->report(tag, i / lines_per_row, labels[i]);
    const Line<T> line(logits + i * classes, classes);
    const auto label = static_cast<Index>(labels[i]);
    losses[i] = line.surprise(label);
    for (Index k = 0; residuals && k < classes; ++k) {
      residuals[i * classes + k] = line.probability(k) - (k == label);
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
