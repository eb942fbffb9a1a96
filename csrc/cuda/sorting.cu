// Sorting along the last axis, and moving elements by the resulting indices.
#include "cuda/site.h"
#include "kernels/sort_key.h"

namespace pynet::cuda {
namespace {

// order[row, :] = the indices of the first `count` elements of x[row, :], once it is sorted.
// Each round merges pairs of sorted runs: an element finds its place by bisecting the other run.
template <class T>
void argsort(const Site& site) {
  const Index rows = site.count("matrix_rows"), length = site.integer("length");
  const Index count = site.integer("count");
  const bool descending = site.integer("descending");
  const SortKey<T>* const x = site.operand<SortKey<T>>(0);
  Index* const order = site.operand<Index>(1);
  std::int32_t* runs = site.allocate<std::int32_t>(rows * length);
  std::int32_t* merged = site.allocate<std::int32_t>(rows * length);
  site.for_each(rows * length, [=] PYNET_DEVICE(Index i) { runs[i] = i % length; });
  for (Index run = 1; run < length; run *= 2, std::swap(runs, merged)) {
    site.for_each(rows * length, [=] PYNET_DEVICE(Index i) {
      const Index at = i % length, row = i - at;
      const Index own = at / run * run, other = minimum(own ^ run, length);
      const auto key = sort_key<T>(x[row + runs[i]], descending);
      Index low = other, high = minimum(other + run, length);
      while (low < high) {
        const Index middle = (low + high) / 2;
        const auto rival = sort_key<T>(x[row + runs[row + middle]], descending);
        if (rival < key || (rival == key && other < own)) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      merged[row + minimum(own, other) + (at - own) + (low - other)] = runs[i];
    });
  }
  site.for_each(rows * count,
                [=] PYNET_DEVICE(Index i) { order[i] = runs[i / count * length + i % count]; });
}

// y[row, j] = x[row, order[row, j]]
template <class T>
void reorder(const Site& site) {
  const Index length = site.integer("length"), count = site.integer("count");
  const T* const x = site.operand<T>(0);
  const Index* const order = site.operand<Index>(1);
  T* const y = site.operand<T>(2);
  site.for_each(site.count("matrix_rows") * count,
                [=] PYNET_DEVICE(Index i) { y[i] = x[i / count * length + order[i]]; });
}

// x[row, order[row, j]] = y[row, j], and zero elsewhere
template <class T>
void restore_order(const Site& site) {
  const Index rows = site.count("matrix_rows"), length = site.integer("length");
  const Index count = site.integer("count");
  const T* const y = site.operand<T>(0);
  const Index* const order = site.operand<Index>(1);
  T* const x = site.operand<T>(2);
  if (count < length) site.for_each(rows * length, [=] PYNET_DEVICE(Index i) { x[i] = 0; });
  site.for_each(rows * count,
                [=] PYNET_DEVICE(Index i) { x[i / count * length + order[i]] = y[i]; });
}

}  // namespace

PYNET_FOR_ALL_TYPES(argsort)
PYNET_FOR_ALL_TYPES(reorder)
PYNET_FOR_FLOATS(restore_order)

}  // namespace pynet::cuda
