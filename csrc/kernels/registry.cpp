// Every kernel, by the name that the compiler uses for it.
#include "runtime/kernel.h"

#define PYNET_KERNELS(X)       \
  X(accumulate)                \
  X(argmax)                    \
  X(average_pool)              \
  X(average_unpool)            \
  X(check_finite)              \
  X(conv)                      \
  X(conv_input_gradient)       \
  X(conv_kernel_gradient)      \
  X(count_rows)                \
  X(depthwise)                 \
  X(depthwise_input_gradient)  \
  X(depthwise_kernel_gradient) \
  X(densify)                   \
  X(elementwise)               \
  X(gather)                    \
  X(matmul)                    \
  X(max)                       \
  X(max_pool)                  \
  X(max_unpool)                \
  X(output)                    \
  X(pack_panels)               \
  X(pick_winners)              \
  X(place)                     \
  X(random)                    \
  X(scatter_add)               \
  X(softmax)                   \
  X(softmax_cross_entropy)     \
  X(sparse_kernel_gradient)    \
  X(sparse_product)            \
  X(sum)                       \
  X(take)                      \
  X(transpose)                 \
  X(update_lines)              \
  X(winograd)                  \
  X(winograd_kernel)           \
  X(winograd_kernel_gradient)

namespace pynet::PYNET_ISA {

#define PYNET_DECLARE(name) Kernel* make_##name(Type type, const Parameters& parameters);
PYNET_KERNELS(PYNET_DECLARE)

Kernel* make_kernel(const char* wanted, Type type, const Parameters& parameters) {
#define PYNET_MATCH(name) \
  if (__builtin_strcmp(wanted, #name) == 0) return make_##name(type, parameters);
  PYNET_KERNELS(PYNET_MATCH)
  return nullptr;
}

}  // namespace pynet::PYNET_ISA
