// The functions that kernels/opcodes.h needs of a back end, on scalars.
#pragma once

#include "kernels/formulas.h"

namespace pynet::cuda {

#define PYNET_FROM_C_LIBRARY(name, in_c)                    \
  PYNET_INLINE float name(float x) { return ::in_c##f(x); } \
  PYNET_INLINE double name(double x) { return ::in_c(x); }
PYNET_FROM_C_LIBRARY(square_root, sqrt)
PYNET_FROM_C_LIBRARY(floor, floor)
PYNET_FROM_C_LIBRARY(exp, exp)
PYNET_FROM_C_LIBRARY(expm1, expm1)
PYNET_FROM_C_LIBRARY(log, log)
PYNET_FROM_C_LIBRARY(log1p, log1p)
PYNET_FROM_C_LIBRARY(tanh, tanh)
PYNET_FROM_C_LIBRARY(erf, erf)
#undef PYNET_FROM_C_LIBRARY

PYNET_INLINE float multiply_add(float a, float b, float c) { return ::fmaf(a, b, c); }
PYNET_INLINE double multiply_add(double a, double b, double c) { return ::fma(a, b, c); }
PYNET_INLINE Index multiply_add(Index a, Index b, Index c) { return a * b + c; }

}  // namespace pynet::cuda
