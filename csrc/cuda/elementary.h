// The functions that kernels/opcodes.h needs of a back end, on scalars.
#pragma once

#include "kernels/formulas.h"
#include "kernels/opcodes.h"

namespace pynet::cuda {

#define PYNET_FROM_C_LIBRARY(name)                          \
  PYNET_INLINE float name(float x) { return ::name##f(x); } \
  PYNET_INLINE double name(double x) { return ::name(x); }
PYNET_C_FUNCTIONS(PYNET_FROM_C_LIBRARY)
PYNET_FROM_C_LIBRARY(atan)
#undef PYNET_FROM_C_LIBRARY

template <class T>
PYNET_INLINE T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

template <class T>
PYNET_INLINE T normal_density(T x) {
  return exp(x * x / -2) * T(kNormalPeak);
}

template <class T>
PYNET_INLINE T normal_distribution(T x) {
  return (1 + erf(x * T(kRootOfHalf))) / 2;
}

PYNET_INLINE float square_root(float x) { return ::sqrtf(x); }
PYNET_INLINE double square_root(double x) { return ::sqrt(x); }

PYNET_INLINE float multiply_add(float a, float b, float c) { return ::fmaf(a, b, c); }
PYNET_INLINE double multiply_add(double a, double b, double c) { return ::fma(a, b, c); }
PYNET_INLINE Index multiply_add(Index a, Index b, Index c) { return a * b + c; }

}  // namespace pynet::cuda
