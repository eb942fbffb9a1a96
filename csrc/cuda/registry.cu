// Every kernel, by the name that the compiler uses for it. Its parameters and operands are those of
// the CPU's kernel of that name, but for the convolutions'.
#include <string_view>

#include "cuda/site.h"

// clang-format off
#define PYNET_KERNELS(X) \
  X(accumulate) X(argmax) X(average_pool) X(average_unpool) X(check_finite) X(conv) \
  X(conv_input_gradient) X(conv_kernel_gradient) X(count_rows) X(densify) X(elementwise) X(gather) \
  X(matmul) X(max) X(max_pool) X(max_unpool) X(output) X(pick_winners) X(place) X(random) \
  X(scatter_add) X(softmax) X(softmax_cross_entropy) X(sparse_product) X(sum) X(take) X(transpose)
// clang-format on

namespace pynet::cuda {
namespace {

struct RecordingKernel : Kernel {
  explicit RecordingKernel(Recorder* given) : record(given) {}
  void run(const Call& call) const override { record(static_cast<const Site&>(call)); }
  Recorder* record;
};

}  // namespace

#define PYNET_DECLARE(name) Recorder* find_##name(Type type);
PYNET_KERNELS(PYNET_DECLARE)

Kernel* make_kernel(const char* wanted, Type type, const Parameters&) {
  Recorder* found = nullptr;
#define PYNET_MATCH(name) \
  if (std::string_view(wanted) == #name) found = find_##name(type);
  PYNET_KERNELS(PYNET_MATCH)
  return found ? new RecordingKernel(found) : nullptr;
}

}  // namespace pynet::cuda
