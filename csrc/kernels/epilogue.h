// The operands of a dense or convolution kernel: a, b, [bias], [ReLU mask], output.
#pragma once

#include "kernels/product.h"

namespace pynet::PYNET_ISA {

// What happens to a product's sums while they are still in registers.
struct Epilogue {
  explicit Epilogue(const Parameters& parameters)
      : has_bias(integer(parameters, "bias")),
        has_relu_gradient(integer(parameters, "relu_gradient")),
        relu(integer(parameters, "relu")) {}

  // Points the product at the output, `offset` elements and `column` columns in.
  template <class T>
  PYNET_INLINE void attach(Product<T>& product, const Call& call, Index offset,
                           Index column) const {
    product.bias = has_bias ? operand<T>(call, 2) + column : nullptr;
    product.relu_mask =
        has_relu_gradient ? operand<T>(call, 2 + has_bias) + offset + column : nullptr;
    product.c = operand<T>(call, 2 + has_bias + has_relu_gradient) + offset + column;
    product.relu = relu;
  }

  Index operands() const { return 3 + has_bias + has_relu_gradient; }

  bool has_bias;
  bool has_relu_gradient;
  bool relu;
};

}  // namespace pynet::PYNET_ISA
