// Zero-copy I/O: kernels read and write the caller's arrays in place if no conversion is needed.
#pragma once

#include "runtime/program.h"

namespace pynet {

// Returns the address of a loop's slice in the caller's array, or null if it must be copied.
std::byte* zero_copy_address(const Plan& plan, const ZeroCopyOperand& zero_copy, const Call& call,
                             Index extent);

}  // namespace pynet
