// What every back end computes alike. The functions behind opcodes have NumPy's meaning.
#pragma once

#include <math.h>

#include <type_traits>

#include "runtime/kernel.h"

namespace pynet::PYNET_ISA {

PYNET_INLINE Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

template <class T>
PYNET_INLINE bool is_index(T value, Index limit) {
  return value >= 0 && value < limit && value == static_cast<Index>(value);
}

// The rounding error of adding float32 terms one after another grows with their number. For this
// many it stays under 0.01%, even if they are all alike. Longer sums are taken in blocks.
inline constexpr Index kLongestChain = 8192;

// Of the standard normal distribution: 1 / √2, and its density at 0.
inline constexpr double kRootOfHalf = 0.70710678118654752, kNormalPeak = 0.39894228040143268;

// Kahan's summation of scalars or vectors, whose error does not grow with the number of terms.
template <class V>
struct CompensatedSum {
  PYNET_INLINE void add(V term) {
    const V corrected = term - excess, next = value + corrected;
    excess = next - next == 0 ? (next - value) - corrected : V{};
    value = next;
  }

  V value{}, excess{};
};

// These five take scalars as well as vectors.

template <class V>
PYNET_INLINE V maximum(V a, V b) {
  const V larger = a < b ? b : a;
  return b != b ? b : larger;
}

template <class V>
PYNET_INLINE V minimum(V a, V b) {
  const V smaller = b < a ? b : a;
  return b != b ? b : smaller;
}

template <class V>
PYNET_INLINE V relu(V x) {
  return x < V{} ? V{} : x;
}

template <class V>
PYNET_INLINE V absolute(V x) {
  return x <= V{} ? V{} - x : x;
}

template <class V>
PYNET_INLINE V clamp(V x, V low, V high) {
  x = x < low ? low : x;
  return high < x ? high : x;
}

// These have no vector form. They call only C's functions, which a GPU has too.

PYNET_INLINE float power(float a, float b) { return ::powf(a, b); }
PYNET_INLINE double power(double a, double b) { return ::pow(a, b); }
PYNET_INLINE Index power(Index base, Index exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
  Index result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
  return result;
}

template <class T>
PYNET_INLINE T sine(T a) {
  return static_cast<T>(::sin(static_cast<double>(a)));
}

template <class T>
PYNET_INLINE T cosine(T a) {
  return static_cast<T>(::cos(static_cast<double>(a)));
}

// The remainder takes the sign of b. Integer division by zero gives zero.
template <class T>
PYNET_INLINE T mod(T a, T b) {
  T rest;
  if constexpr (std::is_integral_v<T>) {
    rest = b == 0 || b == -1 ? 0 : a % b;
  } else {
    rest = static_cast<T>(::fmod(double{a}, double{b}));
  }
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
PYNET_INLINE T floor_divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
  } else {
    if (b == 0) return a / b;
    const double rest = ::fmod(double{a}, double{b});
    return static_cast<T>(::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0)));
  }
}

// Truncates. NaN and values out of range give the least integer, which no index check accepts.
template <class T>
PYNET_INLINE Index to_integer(T a) {
  if constexpr (std::is_integral_v<T>) {
    return a;
  } else {
    return a > T(-0x1p63) && a < T(0x1p63) ? static_cast<Index>(a) : INT64_MIN;
  }
}

}  // namespace pynet::PYNET_ISA
