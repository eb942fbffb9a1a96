// Sorting along the last axis, and moving elements by the resulting indices.
#include <limits>

#include "kernels/bitonic.h"
#include "kernels/common.h"
#include "kernels/sort_key.h"

namespace pynet::PYNET_ISA {
namespace {

// Keys, and where in its row each came from. Both arrays are followed by a vector of slack.
template <class Key>
struct Items {
  PYNET_INLINE Items from(Index start) const { return {keys + start, places + start}; }

  Key* keys;
  Key* places;
};

template <class Key>
PYNET_INLINE Key extreme(const Key* keys, Index count, auto pick) {
  Vector<Key> best = splat(keys[0]);
  Index i = 0;
  for (; i + kLanes<Key> <= count; i += kLanes<Key>) best = pick(best, load(keys + i));
  best = lane_numbers<Key>() < static_cast<Key>(count - i) ? pick(best, load(keys + i)) : best;
  return fold_lanes(best, pick)[0];
}

// An item's rank is the number of those that belong before it. That takes count² / lanes steps,
// but no branch depends on the data.
template <class Key>
PYNET_INLINE void sort_by_ranks(Items<Key> items, Index count, Index* order, Index wanted) {
  for (Index first = 0; first < count; first += kLanes<Key>) {
    const Index end = min(first + kLanes<Key>, count);
    const Vector<Key> own = load(items.keys + first);
    Vector<Key> ranks{};
    for (Index j = 0; j < first; ++j) ranks = items.keys[j] <= own ? ranks + 1 : ranks;
    for (Index j = first; j < end; ++j) {
      const auto is_later = lane_numbers<Key>() > static_cast<Key>(j - first);
      ranks = (items.keys[j] < own) | ((items.keys[j] == own) & is_later) ? ranks + 1 : ranks;
    }
    for (Index j = end; j < count; ++j) ranks = items.keys[j] < own ? ranks + 1 : ranks;
    for (Index j = first; j < end; ++j) {
      if (ranks[j - first] < wanted) order[ranks[j - first]] = items.places[j];
    }
  }
}

// Writes the places of the `wanted` least items, in order. It is a stable radix sort from the top,
// whose digit is the leading bits of the range that the keys span. Both sets of items are spoiled.
template <class Key>
void sort(Items<Key> items, Items<Key> spare, Index count, Index* order, Index wanted) {
  constexpr Index kMostRanked = 8 * kLanes<Key>;  // beyond it, one more digit is cheaper
  constexpr int kMostBits = 11;                   // more buckets would overflow the level-1 cache
  if (count <= kMostRanked) return sort_by_ranks(items, count, order, wanted);
  const std::uint64_t least = extreme(items.keys, count, kLesser);
  const std::uint64_t span = extreme(items.keys, count, kGreater) - least;
  if (span == 0) {
    for (Index i = 0; i < min(count, wanted); ++i) order[i] = items.places[i];
    return;
  }
  const Index bits = min(max(62 - __builtin_clzll(count), 4), kMostBits);
  const Index shift = max(64 - __builtin_clzll(span) - bits, 0), buckets = (span >> shift) + 1;
  std::int32_t ends[1 << kMostBits];
  __builtin_memset(ends, 0, buckets * sizeof(ends[0]));
  for (Index i = 0; i < count; ++i) ++ends[(items.keys[i] - least) >> shift];
  for (Index bucket = 0, start = 0; bucket < buckets; ++bucket) {
    const Index size = ends[bucket];
    ends[bucket] = start;
    start += size;
  }
  for (Index i = 0; i < count; ++i) {
    const Key key = items.keys[i];
    const Index to = ends[(key - least) >> shift]++;
    spare.keys[to] = key;
    spare.places[to] = items.places[i];
  }
  for (Index bucket = 0, start = 0; start < min(count, wanted); start = ends[bucket++]) {
    // Small neighbours go together, to fill the vectors.
    while (bucket + 1 < buckets && ends[bucket + 1] - start <= 2 * kLanes<Key>) ++bucket;
    sort(spare.from(start), items.from(start), ends[bucket] - start, order + start, wanted - start);
  }
}

// Drops most items that cannot be among the `wanted` least, and returns how many are left. If each
// of that many blocks has a key within a bound, then no key beyond the bound is needed.
template <class Key>
Index shortlist(Items<Key> items, Index count, Index wanted) {
  const Index block = count / wanted;
  Key bound = extreme(items.keys, block, kLesser);
  for (Index i = 1; i < wanted; ++i) {
    bound = kGreater(bound, extreme(items.keys + i * block, block, kLesser));
  }
  Index kept = 0;
  for (Index first = 0; first < count; first += kLanes<Key>) {
    const auto is_within = load(items.keys + first) <= bound;
    if (!differences(reinterpret_cast<Floats>(is_within), Floats{})) continue;
    for (Index i = first; i < min(first + kLanes<Key>, count); ++i) {
      const Key key = items.keys[i];
      items.keys[kept] = key;
      items.places[kept] = i;
      kept += key <= bound;
    }
  }
  return kept;
}

// Matrix rows of `length` elements, and `count` indices into each.
struct Along : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size matrix_rows = size(parameters, "matrix_rows");
  const Index length = integer(parameters, "length");
  const Index count = integer(parameters, "count");

  Range own_rows(const Call& call) const {
    return thread_range(resolve(matrix_rows, call), call.thread);
  }
};

// order[row, :] = the indices of the first `count` elements of x[row, :], once it is sorted
template <class T>
struct Argsort : Along {
  using Along::Along;
  using Key = SortKey<T>;
  const bool descending = integer(parameters, "descending");

  void run(const Call& call) const override {
    const Range rows = own_rows(call);
    if (rows.begin == rows.end || count == 0) return;
    const Index room = (divide_up(length, kLanes<Key>) + 1) * kLanes<Key>;
    Key* const memory = reinterpret_cast<Key*>(reserve(call, 4 * room * sizeof(Key)));
    if (!memory) return;
    const Items<Key> items{memory, memory + room};
    const bool wants_few = length >= 2 * kLanes<Key> * count;
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index i = 0; i < length; i += kLanes<Key>) {
        const auto bits =
            reinterpret_cast<Vector<Key>>(load(operand<T>(call, 0) + row * length + i));
        store(items.keys + i, sort_key<T>(bits, descending));
        if (!wants_few) store(items.places + i, lane_numbers<Key>() + static_cast<Key>(i));
      }
      sort(items, items.from(2 * room), wants_few ? shortlist(items, length, count) : length,
           operand<Index>(call, 1) + row * count, count);
    }
  }
};

// y[row, :] = x[row, :], sorted. It has the same bits as if Argsort had ordered it.
template <class T>
struct SortValues : Along {
  using Along::Along;
  using Key = SortKey<T>;
  static constexpr Key kLast = std::numeric_limits<Key>::max();

  void run(const Call& call) const override {
    const Range rows = own_rows(call);
    const Index room = divide_up(length, kLanes<Key>) * kLanes<Key>;
    Key* const keys = reinterpret_cast<Key*>(reserve(call, room * sizeof(Key)));
    if (!keys) return;
    for (Index row = rows.begin; row < rows.end; ++row) {
      const T* const x = operand<T>(call, 0) + row * length;
      T* const y = operand<T>(call, 1) + row * length;
      Vector<Key> changed{};
      for (Index i = 0; i < length; i += kLanes<Key>) {
        const auto is_inside = lane_numbers<Key>() < static_cast<Key>(length - i);
        const auto bits = is_inside ? reinterpret_cast<Vector<Key>>(load(x + i)) : splat(kLast);
        const Vector<Key> key = sort_key<T>(bits, false);
        changed |= bits_of(key) ^ bits;
        store(keys + i, key);
      }
      bitonic_sort(keys, room);
      for (Index i = 0; i < length; i += kLanes<Key>) {
        store(y + i, reinterpret_cast<Vector<T>>(bits_of(load(keys + i))), length - i);
      }
      if (differences(reinterpret_cast<Floats>(changed != 0), Floats{})) restore_ties(x, y);
    }
  }

  static PYNET_INLINE Vector<Key> bits_of(Vector<Key> keys) {
    return keys < 0 ? -keys | ~kLast : keys;
  }

  // Keys drop the signs of zeros and the payloads of NaNs, so copy those again, in their order.
  void restore_ties(const T* x, T* y) const {
    Index zero = 0, nan = 0;
    for (Index i = 0; i < length; ++i) {
      zero += key_of(x[i]) < 0;
      nan += key_of(x[i]) < kLast;
    }
    for (Index i = 0; i < length; ++i) {
      if (key_of(x[i]) == 0) y[zero++] = x[i];
      if (key_of(x[i]) == kLast) y[nan++] = x[i];
    }
  }

  static PYNET_INLINE Key key_of(T x) { return sort_key<T>(__builtin_bit_cast(Key, x), false); }
};

// y[row, j] = x[row, order[row, j]]. An index is out of range only if the sort ran out of memory.
template <class T>
struct Reorder : Along {
  using Along::Along;

  void run(const Call& call) const override {
    const auto [begin, end] = own_rows(call);
    const Index* const order = operand<Index>(call, 1);
    T* const y = operand<T>(call, 2);
    for (Index row = begin; row < end; ++row) {
      const T* const x = operand<T>(call, 0) + row * length;
      for (Index j = row * count; j < (row + 1) * count; ++j) {
        if (is_index(order[j], length)) y[j] = x[order[j]];
      }
    }
  }
};

// x[row, order[row, j]] = y[row, j], and zero elsewhere
template <class T>
struct RestoreOrder : Along {
  using Along::Along;

  void run(const Call& call) const override {
    const auto [begin, end] = own_rows(call);
    const Index* const order = operand<Index>(call, 1);
    const T* const y = operand<T>(call, 0);
    for (Index row = begin; row < end; ++row) {
      T* const x = operand<T>(call, 2) + row * length;
      if (count < length) fill(x, T{0}, length);
      for (Index j = row * count; j < (row + 1) * count; ++j) {
        if (is_index(order[j], length)) x[order[j]] = y[j];
      }
    }
  }
};

}  // namespace

PYNET_KERNEL(argsort, make_for_all_types<Argsort>)
PYNET_KERNEL(sort_values, make_for_floats<SortValues>)
PYNET_KERNEL(reorder, make_for_all_types<Reorder>)
PYNET_KERNEL(restore_order, make_for_floats<RestoreOrder>)

}  // namespace pynet::PYNET_ISA
