#include "runtime/isa.h"

#include <stdexcept>

namespace pynet {

namespace baseline {
KernelFactory make_kernel;
}
namespace avx2 {
KernelFactory make_kernel;
}
namespace avx512 {
KernelFactory make_kernel;
}
namespace neon {
KernelFactory make_kernel;
}

namespace {

std::vector<InstructionSet> detect() {
#if defined(PYNET_BASELINE_ONLY)
  return {{"baseline", 16, baseline::make_kernel}};
#elif defined(__x86_64__)
  std::vector<InstructionSet> sets{{"baseline", 16, baseline::make_kernel}};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", 32, avx2::make_kernel});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", 64, avx512::make_kernel});
  }
  return sets;
#else
  return {{"neon", 16, neon::make_kernel}};
#endif
}

}  // namespace

const std::vector<InstructionSet>& supported_instruction_sets() {
  static const auto sets = detect();
  return sets;
}

const InstructionSet& find_instruction_set(const std::string& name) {
  for (const auto& set : supported_instruction_sets()) {
    if (set.name == name) return set;
  }
  throw std::invalid_argument("this processor has no instruction set called " + name);
}

}  // namespace pynet
