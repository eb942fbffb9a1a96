// Finds a kernel by the name that the compiler uses for it. CMake generates the list of names.
#include "kernels/kernel_list.h"
#include "runtime/kernel.h"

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
