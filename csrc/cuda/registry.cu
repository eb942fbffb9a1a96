// Finds a kernel by the name that the compiler uses for it. CMake generates the list of names.
// A kernel has the parameters and operands of the CPU's of that name, except for the convolutions.
#include <string_view>

#include "cuda/kernel_list.h"
#include "cuda/site.h"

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
