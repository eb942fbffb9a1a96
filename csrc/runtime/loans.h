// Lets kernels read and write the caller's arrays in place, where a copy would change nothing.
#pragma once

#include "runtime/program.h"

namespace pynet {

// Returns where a slice of a loop lies in the caller's array, or null if it must be copied.
std::byte* borrow(const Plan& plan, const Loan& loan, const Call& call, Index extent);

}  // namespace pynet
