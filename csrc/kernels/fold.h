// Sums and maxima of consecutive elements.
#pragma once

#include "kernels/common.h"
#include "simd/math.h"

namespace pynet::PYNET_ISA {

struct Add {
  template <class T>
  static constexpr T kIdentity = 0;

  template <class V>
  PYNET_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};

struct Maximum {
  template <class T>
  static constexpr T kIdentity = std::is_integral_v<T> ? T(INT64_MIN) : T(-__builtin_inf());

  template <class V>
  PYNET_INLINE V operator()(V a, V b) const {
    return maximum(a, b);
  }
};

// Folds `count` vectors that lie `stride` elements apart. Halving long ranges keeps the rounding
// error of a sum logarithmic in its length.
template <class Fold, class T>
Vector<T> fold_vectors(const T* x, Index count, Index stride) {
  constexpr Fold fold;
  if (count > 256) {
    const Index half = count / 2;
    return fold(fold_vectors<Fold>(x, half, stride),
                fold_vectors<Fold>(x + half * stride, count - half, stride));
  }
  const Vector<T> identity = splat(Fold::template kIdentity<T>);
  Vector<T> partial[4] = {identity, identity, identity, identity};
  for (; count >= 4; count -= 4) {
    PYNET_UNROLL for (int i = 0; i < 4; ++i, x += stride) partial[i] = fold(partial[i], load(x));
  }
  for (; count > 0; --count, x += stride) partial[0] = fold(partial[0], load(x));
  return fold(fold(partial[0], partial[1]), fold(partial[2], partial[3]));
}

inline constexpr Index kBandVectors = 128;

// The same for several neighbouring vectors at once, which reads memory in order.
template <class Fold, class T>
void fold_band(const T* x, Index count, Index stride, Vector<T>* results, Index vectors) {
  constexpr Fold fold;
  if (count > 256) {
    Vector<T> others[kBandVectors];
    fold_band<Fold>(x, count / 2, stride, results, vectors);
    fold_band<Fold>(x + count / 2 * stride, count - count / 2, stride, others, vectors);
    for (Index v = 0; v < vectors; ++v) results[v] = fold(results[v], others[v]);
    return;
  }
  for (Index v = 0; v < vectors; ++v) results[v] = splat(Fold::template kIdentity<T>);
  const auto at = [&](Index row, Index v) { return load(x + row * stride + v * kLanes<T>); };
  for (; count >= 4; count -= 4, x += 4 * stride) {
    for (Index v = 0; v < vectors; ++v) {
      results[v] = fold(results[v], fold(fold(at(0, v), at(1, v)), fold(at(2, v), at(3, v))));
    }
  }
  for (; count > 0; --count, x += stride) {
    for (Index v = 0; v < vectors; ++v) results[v] = fold(results[v], at(0, v));
  }
}

template <class Fold, class T>
PYNET_INLINE T fold_contiguous(const T* x, Index length) {
  constexpr Fold fold;
  constexpr T identity = Fold::template kIdentity<T>;
  if (length <= 4) {
    T result = length > 0 ? x[0] : identity;
    for (Index i = 1; i < length; ++i) result = fold(result, x[i]);
    return result;
  }
  const Index whole = (length - 1) / kLanes<T>, done = whole * kLanes<T>;
  Vector<T> result =
      lane_numbers<T>() < static_cast<T>(length - done) ? load(x + done) : splat(identity);
  if (whole > 0) result = fold(result, fold_vectors<Fold>(x, whole, kLanes<T>));
  return fold_lanes(result, fold)[0];
}

}  // namespace pynet::PYNET_ISA
