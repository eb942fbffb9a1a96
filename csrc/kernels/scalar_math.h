// The elementwise functions that have no vector form, with NumPy's meaning.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

inline float power(float a, float b) { return __builtin_powf(a, b); }
inline double power(double a, double b) { return __builtin_pow(a, b); }
inline Index power(Index base, Index exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
  Index result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) result *= exponent % 2 ? base : 1;
  return result;
}

// The remainder takes the sign of b. Integer division by zero gives zero.
template <class T>
T mod(T a, T b) {
  T rest;
  if constexpr (std::is_integral_v<T>) {
    rest = b == 0 || b == -1 ? 0 : a % b;
  } else {
    rest = static_cast<T>(__builtin_fmod(a, b));
  }
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
T floor_divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
  } else {
    if (b == 0) return a / b;
    const double rest = __builtin_fmod(a, b);
    return static_cast<T>(__builtin_round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0)));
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
