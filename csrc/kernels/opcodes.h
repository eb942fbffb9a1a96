// The opcodes of the elementwise interpreter: the one list that Python and every back end read.
#pragma once

// X(name, formula of the operands a to e)
#define PYNET_OPCODES_OF_ALL_TYPES(X)                              \
  X(copy, a)                                                       \
  X(negative, -a)                                                  \
  X(abs, absolute(a))                                              \
  X(add, a + b)                                                    \
  X(subtract, a - b)                                               \
  X(multiply, (a * b))                                             \
  X(multiply_add, multiply_add(a, b, c))                           \
  X(multiply_subtract, multiply_add(a, b, -c))                     \
  X(subtract_product, multiply_add(-a, b, c))                      \
  X(add_products, multiply_add(a, b, (c * d)))                     \
  X(add_scaled_difference, multiply_add(a, b - c, d))              \
  X(add_scaled_excess, multiply_add(a, multiply_add(b, c, -d), e)) \
  X(scale_difference, (a - b) * c)                                 \
  X(maximum, maximum(a, b))                                        \
  X(minimum, minimum(a, b))                                        \
  X(relu, relu(a))                                                 \
  X(relu_gradient, b > 0 ? a : V{})                                \
  X(mask, b != 0 ? a : V{})                                        \
  X(less, a < b ? V{} + 1 : V{})                                   \
  X(less_equal, a <= b ? V{} + 1 : V{})                            \
  X(equal, a == b ? V{} + 1 : V{})                                 \
  X(not_equal, a != b ? V{} + 1 : V{})                             \
  X(where, a != 0 ? b : c)

#define PYNET_OPCODES_OF_FLOATS(X)                                                \
  X(divide, a / b)                                                                \
  X(sqrt, square_root(a))                                                         \
  X(divide_by_root_plus, a / (square_root(b) + c))                                \
  X(subtract_scaled_quotient, multiply_add(-a, b / (square_root(c) + d), e))      \
  X(divide_by_root_of_sum, a / square_root(b + c))                                \
  X(floor, floor(a))                                                              \
  X(exp, exp(a))                                                                  \
  X(expm1, expm1(a))                                                              \
  X(log, log(a))                                                                  \
  X(log1p, log1p(a))                                                              \
  X(tanh, tanh(a))                                                                \
  X(sigmoid, sigmoid(a))                                                          \
  X(softplus, relu(a) + log1p(exp(-absolute(a))))                                 \
  X(erf, erf(a))                                                                  \
  X(gelu, a* normal_distribution(a))                                              \
  X(gelu_gradient, a* multiply_add(b, normal_density(b), normal_distribution(b))) \
  X(arctan, atan(a))

// The C library's functions that those formulas call. CUDA uses C's for both types and the CPU for
// float64, so each needs only a float32 vector version in simd/math.h.
#define PYNET_C_FUNCTIONS(X) X(floor) X(exp) X(expm1) X(log) X(log1p) X(tanh) X(erf)

// These run an element at a time.
#define PYNET_SCALAR_OPCODES(X)         \
  X(power, power(a, b))                 \
  X(floor_divide, floor_divide(a, b))   \
  X(mod, mod(a, b))                     \
  X(sin, sine(a))                       \
  X(cos, cosine(a))                     \
  X(to_float32, static_cast<float>(a))  \
  X(to_float64, static_cast<double>(a)) \
  X(to_int64, to_integer(a))

#define PYNET_OPCODES(X) \
  PYNET_OPCODES_OF_ALL_TYPES(X) PYNET_OPCODES_OF_FLOATS(X) PYNET_SCALAR_OPCODES(X)
