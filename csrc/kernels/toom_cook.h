// The one-dimensional transforms of Winograd's convolution (Lavin and Gray, 2016).
//
// With P = m + r - 1 points, the m outputs of a kernel g of r taps over inputs d are
//   y = Eᵀ (E g ⊙ L d),
// where E evaluates a polynomial at the points, and row p of L holds the coefficients of the
// Lagrange polynomial of point p. The points are 0, pairs ±x, and infinity, in that order.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

inline constexpr int kMaxPoints = 8;

// A loop around a transform.
struct Repeat {
  Index count = 1;
  Index in_stride = 0;
  Index out_stride = 0;
};

// A transform of many short vectors at once. Each of its inputs and outputs is a row of `length`
// consecutive floats, and the rows lie a stride apart.
struct TransformArguments {
  const float* in;
  Index in_stride;
  float* out;
  Index out_stride;
  Index length;
  Repeat inner{};
  Repeat outer{};
  // The inputs of L and E that exist, the others being zero; or the outputs of Eᵀ that are kept.
  Range present{0, kMaxPoints};

  // What Eᵀ does to its results.
  const float* bias = nullptr;
  const float* relu_mask = nullptr;
  bool relu = false;
  bool add = false;
};

using Transform = void (*)(const TransformArguments&);

// The number of points is 6 or 8; or 1, for an axis that the kernel doesn't extend along.
Transform lagrange(Index points);               // L
Transform evaluate(Index points, Index terms);  // E
Transform collect(Index points, Index terms);   // Eᵀ

}  // namespace pynet::PYNET_ISA
