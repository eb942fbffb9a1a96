// Elementary functions. float32 is computed in the vector, to a few units in the last place;
// float64 goes through the C library, a lane at a time. NaN in is NaN out, everywhere.
#pragma once

#include "kernels/formulas.h"
#include "kernels/opcodes.h"
#include "simd/vector.h"

namespace pynet::PYNET_ISA {

inline constexpr float kInfinity = __builtin_inff();

// c0 + c1 x + c2 x² + ...
template <class... Rest>
PYNET_INLINE Floats polynomial(Floats x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return multiply_add(polynomial(x, rest...), x, splat(c0));
  }
}

// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
inline constexpr float kLn2High = 355.0f / 512;
inline constexpr float kLn2Low = 0.6931471805599453 - 355.0 / 512;

// e^x = 2^exponent × (1 + fraction)
struct Exponential {
  Words exponent;
  Floats fraction;
};

PYNET_INLINE Exponential split_exponential(Floats x) {
  const Floats rounder = splat(0x1.8p23f);  // adding it leaves the nearest integer in the low bits
  const Floats shifted = multiply_add(x, splat(1.4426950408889634f), rounder);
  const Floats n = shifted - rounder;
  const Floats r = multiply_add(n, splat(-kLn2Low), multiply_add(n, splat(-kLn2High), x));
  // The minimax fit of e^r - 1 on ±ln 2 / 2, whose relative error is 1.3e-8.
  const Floats series =
      polynomial(r, 0.49999997f, 0.16666543f, 0.0416672f, 0.00836658f, 0.001388251f);
  return {reinterpret_cast<Words>(shifted) - reinterpret_cast<Words>(rounder),
          multiply_add(series, r * r, r)};
}

PYNET_INLINE Floats power_of_two(Words n) { return reinterpret_cast<Floats>((n + 127) << 23); }

PYNET_INLINE Floats exp(Floats x) {
  const auto [exponent, fraction] = split_exponential(clamp(x, splat(-104.0f), splat(89.0f)));
  const Words half = exponent >> 1;  // two factors reach both ends of the range
  return (fraction + 1) * power_of_two(half) * power_of_two(exponent - half);
}

// The same in fewer steps, for an x of at most 0. Its error is within 2e-7 of the result at 0.
PYNET_INLINE Floats exp_of_negative(Floats x) {
#ifdef __AVX512DQ__
  const Floats power = x * 1.4426950408889634f;
  const Floats fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  const Floats series =  // the minimax fit of 2^fraction
      polynomial(fraction, 1.0f, 0.6931513f, 0.24016445f, 0.055799913f, 0.009017029f,
                 0.0018671306f);
  return _mm512_maskz_scalef_ps(0xffff, series, power);
#else
  const auto [exponent, fraction] = split_exponential(x < -88.0f ? splat(-88.0f) : x);
  const Floats scale = power_of_two(exponent);
  return multiply_add(fraction, scale, scale);
#endif
}

PYNET_INLINE Floats expm1(Floats x) {
  const auto [exponent, fraction] = split_exponential(clamp(x, splat(-20.0f), splat(89.0f)));
  const Floats half_scale = power_of_two(exponent - 1);
  return multiply_add(fraction, half_scale, half_scale - 0.5f) * 2;
}

PYNET_INLINE Floats log(Floats x) {
  // x = 2^exponent × m, with m in [√½, √2); then ln m = 2 artanh((m - 1) / (m + 1)).
  const Words bits = reinterpret_cast<Words>(x);
  const Words exponent = (bits - reinterpret_cast<Words>(splat(0.70710678f))) >> 23;
  const Floats m = reinterpret_cast<Floats>(bits - (exponent << 23));
  const Floats s = (m - 1) / (m + 1);
  const Floats n = __builtin_convertvector(exponent, Floats);
  const Floats series = s * polynomial(s * s, 2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
  Floats result = multiply_add(n, splat(kLn2High), multiply_add(n, splat(kLn2Low), series));
  result = x < kInfinity ? result : x;
  result = x == 0 ? splat(-kInfinity) : result;
  return x < 0 ? splat(__builtin_nanf("")) : result;
}

PYNET_INLINE Floats log1p(Floats x) {
  const Floats sum = x + 1;
  const Floats lost = (x - (sum - 1)) / sum;  // to rounding; NaN where the logarithm is infinite
  return log(sum) + (lost == lost ? lost : Floats{});
}

PYNET_INLINE Floats tanh(Floats x) {
  const auto [exponent, fraction] = split_exponential(clamp(x + x, splat(-20.0f), splat(20.0f)));
  const Floats scale = power_of_two(exponent), e = multiply_add(fraction, scale, scale - 1);
  return e / (e + 2);
}

PYNET_INLINE Floats sigmoid(Floats x) {
  const auto [exponent, fraction] = split_exponential(clamp(-x, splat(-20.0f), splat(89.0f)));
  return 1 / multiply_add(fraction + 1, power_of_two(exponent), splat(1.0f));
}

// 1 - erf(x) = this × exp(-x²), for x ≥ 0: Abramowitz and Stegun, formula 7.1.26.
PYNET_INLINE Floats scaled_erfc(Floats x) {
  const Floats t = 1 / multiply_add(x, splat(0.3275911f), splat(1.0f));
  return t * polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f);
}

PYNET_INLINE Floats normal_density(Floats x) {
  return exp_of_negative(x * x * -0.5f) * float{kNormalPeak};
}

PYNET_INLINE Floats normal_distribution(Floats x) {
  const Floats tail =
      scaled_erfc(absolute(x) * float{kRootOfHalf}) * exp_of_negative(x * x * -0.5f) * 0.5f;
  return x < 0 ? tail : 1 - tail;
}

PYNET_INLINE Floats erf(Floats x) {
  const Floats square = x * x;
  const Floats series = 1.1283791670955126f * x *
                        polynomial(square, 1.0f, -1.0f / 3, 1.0f / 10, -1.0f / 42, 1.0f / 216,
                                   -1.0f / 1320, 1.0f / 9360);
  const Floats magnitude = 1 - scaled_erfc(absolute(x)) * exp_of_negative(-square);
  return square < 0.4f ? series : x < 0 ? -magnitude : magnitude;
}

// Unlike the others, this serves float64 too: only the length of its series differs.
template <class V>
PYNET_INLINE V atan(V x) {
  using T = std::remove_cvref_t<decltype(x[0])>;
  constexpr int terms = sizeof(T) == 4 ? 8 : 20;
  constexpr T eighth = 0.78539816339744831;
  // Turning back by an eighth or a quarter of a circle leaves a tangent t within ±tan(π/8).
  const V size = absolute(x), one = splat(T{1});
  const auto is_steep = size > T(2.41421356), is_slanted = size > T(0.41421356);
  const V t = (is_steep     ? -one
               : is_slanted ? size - 1
                            : size) /
              (is_steep     ? size
               : is_slanted ? size + 1
                            : one);
  const V turn = is_steep ? splat(2 * eighth) : is_slanted ? splat(eighth) : V{};
  V series{};
  PYNET_UNROLL for (int n = terms; n > 0; --n) {
    series = multiply_add(series, t * t, splat(T(n % 2 ? -1 : 1) / (2 * n + 1)));
  }
  const V angle = turn + multiply_add(series * t, t * t, t);
  const Words sign = reinterpret_cast<Words>(x) & reinterpret_cast<Words>(-V{});
  return reinterpret_cast<V>(reinterpret_cast<Words>(angle) | sign);
}

PYNET_INLINE Floats floor(Floats x) {
  const Floats small = absolute(x) < 0x1p23f ? x : Floats{};  // larger floats are whole already
  const Floats whole = __builtin_convertvector(__builtin_convertvector(small, Words), Floats);
  return small != x ? x : whole > x ? whole - 1 : whole;
}

#define PYNET_FROM_C_LIBRARY(name)                                                         \
  PYNET_INLINE Doubles name(Doubles x) {                                                   \
    for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = __builtin_##name(x[lane]); \
    return x;                                                                              \
  }
PYNET_C_FUNCTIONS(PYNET_FROM_C_LIBRARY)
#undef PYNET_FROM_C_LIBRARY

PYNET_INLINE Doubles exp_of_negative(Doubles x) { return exp(x); }
PYNET_INLINE Doubles normal_density(Doubles x) { return exp(x * x / -2) * kNormalPeak; }
PYNET_INLINE Doubles normal_distribution(Doubles x) { return (1 + erf(x * kRootOfHalf)) / 2; }
PYNET_INLINE Doubles sigmoid(Doubles x) { return 1 / (1 + exp(-x)); }

}  // namespace pynet::PYNET_ISA
