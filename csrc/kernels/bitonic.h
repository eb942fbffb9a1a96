// Batcher's bitonic sorting network, on vectors of integers. No branch depends on the data.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

inline constexpr auto kLesser = [](auto a, auto b) { return b < a ? b : a; };
inline constexpr auto kGreater = [](auto a, auto b) { return a < b ? b : a; };

// Lane i of the result is lane i ^ Flip.
template <int Flip, class V>
PYNET_INLINE V partners(V keys) {
  return shuffle<[](int lane) { return lane ^ Flip; }>(keys, keys);
}

// Puts each lane and its partner in order.
template <class Key, int Flip>
PYNET_INLINE Vector<Key> order_lanes(Vector<Key> keys) {
  const Vector<Key> others = partners<Flip>(keys), lanes = lane_numbers<Key>();
  return lanes < (lanes ^ Flip) ? kLesser(keys, others) : kGreater(keys, others);
}

// Sorts each group of Size lanes, given that it is bitonic.
template <class Key, int Size>
PYNET_INLINE Vector<Key> merge_lanes(Vector<Key> keys) {
  if constexpr (Size > 1) keys = merge_lanes<Key, Size / 2>(order_lanes<Key, Size / 2>(keys));
  return keys;
}

// Sorts each group of Size lanes.
template <class Key, int Size>
PYNET_INLINE Vector<Key> sort_lanes(Vector<Key> keys) {
  if constexpr (Size > 1) {
    keys = merge_lanes<Key, Size / 2>(order_lanes<Key, Size - 1>(sort_lanes<Key, Size / 2>(keys)));
  }
  return keys;
}

// Sorts keys that fill whole vectors. Every comparison moves the greater key up, so a count short
// of a power of two needs no padding: the comparisons that would reach beyond it are left out.
template <class Key>
void bitonic_sort(Key* keys, Index count) {
  constexpr int lanes = kLanes<Key>;
  for (Key* at = keys; at < keys + count; at += lanes) store(at, sort_lanes<Key, lanes>(load(at)));
  for (Index run = lanes; run < count; run *= 2) {
    // Comparing two sorted runs outward from where they meet leaves both bitonic.
    for (Index middle = run; middle < count; middle += 2 * run) {
      for (Index i = 0; i < min(run, count - middle); i += lanes) {
        Key *const low = keys + middle - lanes - i, *const high = keys + middle + i;
        const Vector<Key> a = load(low), b = partners<lanes - 1>(load(high));
        store(low, kLesser(a, b));
        store(high, partners<lanes - 1>(kGreater(a, b)));
      }
    }
    for (Index gap = run / 2; gap >= lanes; gap /= 2) {
      for (Index i = gap; i < count; i = (i + lanes) | gap) {
        const Vector<Key> a = load(keys + i - gap), b = load(keys + i);
        store(keys + i - gap, kLesser(a, b));
        store(keys + i, kGreater(a, b));
      }
    }
    for (Key* at = keys; at < keys + count; at += lanes) {
      store(at, merge_lanes<Key, lanes>(load(at)));
    }
  }
}

}  // namespace pynet::PYNET_ISA
