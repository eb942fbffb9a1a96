// Kernels that touch only some rows of a table: those that indices or a sparse matrix name.
#include "cuda/product.h"

namespace pynet::cuda {
namespace {

// A table of `entries` rows of `width` elements, and the float64 indices into it or a sparse feed.
template <class T>
struct Lookup {
  static Lookup of(const Site& site) {
    const Index feed = site.integer("feed");
    return {site.control,
            feed < 0 ? site.operand<double>(1) : nullptr,
            feed,
            site.integer("tag"),
            site.count("count"),
            site.factor("count"),
            site.integer("entries"),
            site.integer("width")};
  }

  // Calls visit(table row, factor) for index i, or for each entry of the feed's row i.
  template <class Visit>
  PYNET_DEVICE void for_table_rows(Index i, Visit visit) const {
    if (feed < 0) {
      if (is_index(indices[i], entries)) return visit(static_cast<Index>(indices[i]), T{1});
      return control->report(tag, i / per_row, indices[i]);
    }
    const DeviceFeed& matrix = control->feeds[feed];
    const Index begin = matrix.starts[control->source(i)],
                end = matrix.starts[control->source(i) + 1];
    if (begin < 0 || end < begin || end > matrix.stored) return control->report(tag, i, end);
    for (Index k = begin; k < end; ++k) {
      const T value = reinterpret_cast<const T*>(matrix.data)[k];
      if (!is_index(matrix.columns[k], entries) || value - value != 0)
        return control->report(tag, i, 0);
      visit(matrix.columns[k], value);
    }
  }

  Control* control;
  const double* indices;
  Index feed, tag, count, per_row, entries, width;
};

// y[i, :] = table[indices[i], :]. Even a table without columns has its indices checked.
template <class T>
void take(const Site& site) {
  const auto lookup = Lookup<T>::of(site);
  const T* const table = site.operand<T>(0);
  T* const result = site.operand<T>(2);
  const Index width = lookup.width, threads = std::max<Index>(width, 1);
  site.for_each(lookup.count * threads, [=] PYNET_DEVICE(Index i) {
    lookup.for_table_rows(i / threads, [&](Index table_row, T) {
      if (width > 0) result[i] = table[table_row * width + i % width];
    });
  });
}

// y[i, column] = the sparse feed's entry, and zero where it has none
template <class T>
void densify(const Site& site) {
  const auto lookup = Lookup<T>::of(site);
  T* const result = site.operand<T>(1);
  site.for_each(lookup.count * lookup.entries, [=] PYNET_DEVICE(Index i) { result[i] = 0; });
  site.for_each(lookup.count, [=] PYNET_DEVICE(Index i) {
    lookup.for_table_rows(
        i, [&](Index column, T value) { result[i * lookup.entries + column] += value; });
  });
}

// y[i, :] = bias + Σ_column feed[i, column] × table[column, :]
template <class T>
void sparse_product(const Site& site) {
  const auto lookup = Lookup<T>::of(site);
  const auto epilogue = Epilogue<T>::of(site);
  const T* const table = site.operand<T>(1);
  const Index width = lookup.width;
  site.for_each(lookup.count * width, [=] PYNET_DEVICE(Index i) {
    CompensatedSum<T> sum;
    lookup.for_table_rows(i / width, [&](Index table_row, T value) {
      sum.add(value * table[table_row * width + i % width]);
    });
    epilogue.write(i, i % width, sum.value);
  });
}

// table[table_row, :] += factor × values[i, :], from zeros. Each thread owns one column of some
// table rows, and reads all the indices. Unlike atomic additions, that is deterministic.
template <class T>
void scatter_add(const Site& site) {
  constexpr Index kMostOwners = 128;
  const auto lookup = Lookup<T>::of(site);
  const T* const values = site.operand<T>(0);
  T* const table = site.operand<T>(2);
  const Index width = lookup.width, owners = std::min(lookup.entries, kMostOwners);
  T* const excess =
      lookup.count > kLongestChain ? site.allocate<T>(lookup.entries * width) : nullptr;
  site.for_each(lookup.entries * width, [=] PYNET_DEVICE(Index i) {
    table[i] = 0;
    if (excess) excess[i] = 0;
  });
  site.for_each(owners * width, [=] PYNET_DEVICE(Index thread) {
    const Index column = thread % width;
    for (Index i = 0; i < lookup.count; ++i) {
      lookup.for_table_rows(i, [&](Index table_row, T factor) {
        if (table_row % owners != thread / width) return;
        const Index at = table_row * width + column;
        CompensatedSum<T> sum{table[at], excess ? excess[at] : 0};
        sum.add(values[i * width + column] * factor);
        table[at] = sum.value;
        if (excess) excess[at] = sum.excess;
      });
    }
  });
}

}  // namespace

PYNET_FOR_ALL_TYPES(take)
PYNET_FOR_ALL_TYPES(densify)
PYNET_FOR_FLOATS(sparse_product)
PYNET_FOR_ALL_TYPES(scatter_add)

}  // namespace pynet::cuda
