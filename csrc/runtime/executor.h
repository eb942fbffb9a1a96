// Takes a team of threads through the steps of a run.
#pragma once

#include "runtime/program.h"

namespace pynet {

// `version` identifies the values of the storage that the prologue reads.
Outcome execute(const Program& program, const Run& run, Workspace& workspace, int threads,
                std::uint64_t version);

}  // namespace pynet
