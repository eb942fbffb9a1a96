// Chooses the instruction set whose kernels run.
#pragma once

#include <string>
#include <vector>

#include "runtime/kernel.h"

namespace pynet {

struct InstructionSet {
  std::string name;
  int vector_bytes;
  KernelFactory* make_kernel;
};

// The sets that this processor runs, best last.
const std::vector<InstructionSet>& supported_instruction_sets();

// Throws std::invalid_argument if the processor lacks it.
const InstructionSet& find_instruction_set(const std::string& name);

}  // namespace pynet
