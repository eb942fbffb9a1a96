#include "kernels/toom_cook.h"

#include "simd/math.h"

namespace pynet::PYNET_ISA {
namespace {

// Points near each other's reciprocals keep the rounding error least.
constexpr double point(int points, int index) {
  constexpr double six[] = {0.625, 1.5}, eight[] = {0.5, 1, 2};
  return index == 0 ? 0 : (points == 6 ? six : eight)[(index - 1) / 2] * (index % 2 ? 1 : -1);
}

template <int Points, int Terms>
struct Matrix {
  float at[Points][Terms];
};

template <int Points, int Terms>
constexpr auto kEvaluation = [] {
  Matrix<Points, Terms> matrix{};
  for (int row = 0; row < Points - 1; ++row) {
    double power = 1;
    for (int i = 0; i < Terms; ++i, power *= point(Points, row)) matrix.at[row][i] = power;
  }
  matrix.at[Points - 1][Terms - 1] = 1;
  return matrix;
}();

template <int Points>
constexpr auto kLagrange = [] {
  Matrix<Points, Points> matrix{};
  for (int row = 0; row < Points; ++row) {
    double terms[Points] = {1}, scale = 1;
    for (int other = 0; other < Points - 1; ++other) {
      if (other == row) continue;
      const double root = point(Points, other);
      for (int i = Points - 1; i >= 0; --i) terms[i] = (i ? terms[i - 1] : 0) - root * terms[i];
      if (row < Points - 1) scale *= point(Points, row) - root;
    }
    for (int i = 0; i < Points; ++i) matrix.at[row][i] = terms[i] / scale;
  }
  return matrix;
}();

// A weighted sum whose weights are known at compile time, so that zeros and ones cost nothing.
struct Sum {
  Floats value{};
  bool empty = true;

  PYNET_INLINE void add(float weight, Floats x) {
    if (weight == 0) return;
    value = empty         ? (weight == 1 ? x : x * weight)
            : weight == 1 ? value + x
                          : multiply_add(x, splat(weight), value);
    empty = false;
  }
};

// Calls visit(input, output, position in the row) for each vector of a transform.
template <class Visit>
PYNET_INLINE void for_vectors(const TransformArguments& arguments, Visit visit) {
  const Repeat inner = arguments.inner;
  const Index length = arguments.length;
  for (Index row = 0; row < arguments.outer.count; ++row) {
    const float* in = arguments.in + row * arguments.outer.in_stride;
    float* out = arguments.out + row * arguments.outer.out_stride;
    for (Index left = inner.count; left > 0;
         --left, in += inner.in_stride, out += inner.out_stride) {
      for (Index i = 0; i < length; i += kLanes<float>) visit(in + i, out + i, i);
    }
  }
}

// Terms → points. The rows for ±x differ only in the sign of their odd columns. It stores whole
// vectors, so the outputs need slack.
template <int Points, int Terms, const Matrix<Points, Terms>& M, bool Whole = true>
void expand(const TransformArguments& arguments) {
  const Range present = arguments.present;
  if (Whole && (present.begin > 0 || present.end < Terms))
    return expand<Points, Terms, M, false>(arguments);
  const Index in_stride = arguments.in_stride, out_stride = arguments.out_stride;
  for_vectors(arguments, [=](const float* in, float* out, Index) __attribute__((always_inline)) {
    Floats x[Terms];
    PYNET_UNROLL for (int i = 0; i < Terms; ++i) {
      x[i] = Whole || (i >= present.begin && i < present.end) ? load(in + i * in_stride) : Floats{};
    }
    PYNET_UNROLL for (int row = 0; row < Points; ++row) {
      const bool paired = row > 0 && row < Points - 1;
      if (paired && row % 2 == 0) continue;
      Sum even, odd;
      PYNET_UNROLL for (int i = 0; i < Terms; ++i)(paired && i % 2 ? odd : even)
          .add(M.at[row][i], x[i]);
      store(out + row * out_stride, paired ? even.value + odd.value : even.value);
      if (paired) store(out + (row + 1) * out_stride, even.value - odd.value);
    }
  });
}

// Points → terms, by the transposed evaluation matrix. Calls write(term, value, where it goes).
template <int Points, int Terms, class Write>
PYNET_INLINE void contract_with(const TransformArguments& arguments, Write write) {
  constexpr auto& matrix = kEvaluation<Points, Terms>;
  const Index in_stride = arguments.in_stride, out_stride = arguments.out_stride;
  for_vectors(arguments,
              [=](const float* in, float* out, Index position) __attribute__((always_inline)) {
                Sum sums[Terms];
                PYNET_UNROLL for (int row = 0; row < Points; ++row) {
                  const bool paired = row > 0 && row < Points - 1;
                  if (paired && row % 2 == 0) continue;
                  const Floats x = load(in + row * in_stride),
                               mirror = paired ? load(in + (row + 1) * in_stride) : x;
                  PYNET_UNROLL for (int i = 0; i < Terms; ++i) {
                    sums[i].add(matrix.at[row][i], !paired ? x : i % 2 ? x - mirror : x + mirror);
                  }
                }
                PYNET_UNROLL for (int i = 0; i < Terms; ++i)
                    write(i, sums[i].value, out + i * out_stride, position);
              });
}

// The common epilogues get loops without branches.
template <int Points, int Terms>
void contract(const TransformArguments& arguments) {
  const float *bias = arguments.bias, *relu_mask = arguments.relu_mask, *start = arguments.out;
  const Index length = arguments.length, kept = arguments.present.end;
  const Floats floor = splat(arguments.relu ? 0 : -kInfinity);
  const bool add = arguments.add, simple = kept >= Terms && !add;
  const auto activate = [=](Floats x) { return x < floor ? floor : x; };
  const auto relu_gradient = [=](Floats x, float* out) {
    return load(relu_mask + (out - start)) > 0 ? x : Floats{};
  };
  if (simple && !bias && !relu_mask && length % kLanes<float> == 0) {
    contract_with<Points, Terms>(
        arguments, [=](int, Floats x, float* out, Index) { store(out, activate(x)); });
  } else if (simple && bias && !relu_mask) {
    contract_with<Points, Terms>(arguments, [=](int, Floats x, float* out, Index position) {
      store(out, activate(x + load(bias + position)), length - position);
    });
  } else if (simple && !bias && relu_mask) {
    contract_with<Points, Terms>(arguments, [=](int, Floats x, float* out, Index position) {
      store(out, relu_gradient(x, out), length - position);
    });
  } else {
    contract_with<Points, Terms>(arguments, [=](int term, Floats x, float* out,
                                                Index position) __attribute__((always_inline)) {
      if (term >= kept) return;
      if (bias || add) x += load(add ? out : bias + position);
      store(out, relu_mask ? relu_gradient(x, out) : activate(x), length - position);
    });
  }
}

// Returns pick(points, terms), with both as compile-time constants.
template <class Pick>
Transform choose(Index points, Index terms, Pick pick) {
  Transform found = nullptr;
  const auto with_points = [&](auto count) {
    with_constant<count == 1 ? 1 : count - 1>(terms, [&](auto n) { found = pick(count, n); });
  };
  if (points == 1) with_points(std::integral_constant<int, 1>{});
  if (points == 6) with_points(std::integral_constant<int, 6>{});
  if (points == 8) with_points(std::integral_constant<int, 8>{});
  return found;
}

}  // namespace

Transform lagrange(Index points) {
  return choose(points, 1, [](auto p, auto) -> Transform { return expand<p, p, kLagrange<p>>; });
}

Transform evaluate(Index points, Index terms) {
  return choose(points, terms,
                [](auto p, auto n) -> Transform { return expand<p, n, kEvaluation<p, n>>; });
}

Transform collect(Index points, Index terms) {
  return choose(points, terms, [](auto p, auto n) -> Transform { return contract<p, n>; });
}

}  // namespace pynet::PYNET_ISA
