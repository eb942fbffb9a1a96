// Vectors as wide as the instruction set being compiled, on GCC's and Clang's vector extensions.
#pragma once

#include <type_traits>
#include <utility>

#include "runtime/kernel.h"

#ifdef __aarch64__
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define PYNET_UNROLL _Pragma("GCC unroll 32")

namespace pynet::PYNET_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

template <class T>
struct VectorOf {
  typedef T Aligned __attribute__((vector_size(kVectorBytes)));
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(alignof(T))));
};
template <class T>
using Vector = typename VectorOf<T>::Aligned;
template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

using Floats = Vector<float>;
using Doubles = Vector<double>;
using Integers = Vector<Index>;
using Words = Vector<std::int32_t>;

#if defined(__AVX512F__)
#include "simd/avx512.h"
#elif defined(__AVX2__)
#include "simd/avx2.h"
#else
#include "simd/narrow.h"
#endif

PYNET_INLINE Integers multiply_add(Integers a, Integers b, Integers c) { return a * b + c; }

// Subtracting zero changes nothing, not even a zero's sign, so this compiles to a broadcast.
template <class T>
PYNET_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};
}

template <class T>
PYNET_INLINE Vector<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::Unaligned*>(from);
}

template <class T>
PYNET_INLINE void store(T* to, Vector<T> value) {
  *reinterpret_cast<typename VectorOf<T>::Unaligned*>(to) = value;
}

// Stores as many lanes as there is `room` for.
template <class T>
PYNET_INLINE void store(T* to, Vector<T> value, Index room) {
  if (room >= kLanes<T>) return store(to, value);
  store_words(to, reinterpret_cast<Floats>(value), static_cast<int>(room * sizeof(T) / 4));
}

// 0, 1, 2, ...
template <class T>
PYNET_INLINE Vector<T> lane_numbers() {
  return []<int... Lane>(std::integer_sequence<int, Lane...>) {
    return Vector<T>{static_cast<T>(Lane)...};
  }(std::make_integer_sequence<int, kLanes<T>>{});
}

// Lane i of the result is lane Pick(i) of a followed by b.
template <auto Pick, class V>
PYNET_INLINE V shuffle(V a, V b) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick(Lane)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Pick(Lane)...});
#endif
  }(std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
}

// Combines all lanes pairwise, leaving the result in every lane.
template <int Distance = 1, class V, class Combine>
PYNET_INLINE V fold_lanes(V value, Combine combine) {
  if constexpr (Distance * sizeof(value[0]) == sizeof(V)) {
    return value;
  } else {
    const V other = shuffle<[](int lane) { return lane ^ Distance; }>(value, value);
    return fold_lanes<2 * Distance>(combine(value, other), combine);
  }
}

// Shuffles are cheapest within groups of 16 bytes, or of whole groups.
template <class V>
inline constexpr int kGroupLanes = 16 / sizeof(V{}[0]);

// Within each group, alternates between the lanes of a and of b, from their first or second half.
template <int Half, class V>
PYNET_INLINE V interleave(V a, V b) {
  return shuffle<[](int lane) {
    constexpr int group = kGroupLanes<V>, lanes = sizeof(V) / 16 * group;
    return lane / group * group + (lane % group + Half * group) / 2 + lane % 2 * lanes;
  }>(a, b);
}

// The even or the odd groups of a followed by b.
template <int Odd, class V>
PYNET_INLINE V every_other_group(V a, V b) {
  return shuffle<[](int lane) {
    constexpr int group = kGroupLanes<V>;
    return (lane / group * 2 + Odd) * group + lane % group;
  }>(a, b);
}

// Transposes a square of vectors in place: each block of groups, and then the square of blocks.
template <class V, int Lanes>
PYNET_INLINE void transpose_square(V (&rows)[Lanes]) {
  constexpr int group = kGroupLanes<V>;
  PYNET_UNROLL for (int round = 1; round < Lanes; round *= 2) {
    V mixed[Lanes];
    PYNET_UNROLL for (int pair = 0; pair < Lanes / 2; ++pair) {
      if (round < group) {
        const int first = pair + pair / (group / 2) * (group / 2);
        mixed[2 * pair] = interleave<0>(rows[first], rows[first + group / 2]);
        mixed[2 * pair + 1] = interleave<1>(rows[first], rows[first + group / 2]);
      } else if constexpr (Lanes > group) {
        const int first = pair + pair / group * group;
        mixed[pair] = every_other_group<0>(rows[first], rows[first + group]);
        mixed[pair + Lanes / 2] = every_other_group<1>(rows[first], rows[first + group]);
      }
    }
    PYNET_UNROLL for (int i = 0; i < Lanes; ++i) rows[i] = mixed[i];
  }
}

}  // namespace pynet::PYNET_ISA
