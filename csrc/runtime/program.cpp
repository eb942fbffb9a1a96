#include "runtime/program.h"

#include <algorithm>

#include "runtime/executor.h"
#include "runtime/workspace.h"

namespace pynet {

Program::Program() = default;
Program::~Program() = default;

std::unique_ptr<Workspace> Program::take_workspace(Index rows, int threads) {
  std::unique_ptr<Workspace> workspace;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    workspace = std::move(idle_.back());
    idle_.pop_back();
  }
  if (workspace && workspace->fits(rows, threads)) return workspace;
  workspace.reset();
  return std::make_unique<Workspace>(*this, rows, threads);
}

Outcome Program::run(const Run& run) {
  std::uint64_t version = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.storage && !buffer.written) version += buffer.storage->version;
  }
  const int threads = useful_threads(*this, run);
  auto workspace = take_workspace(std::min(run.batch_size, run.stop - run.start), threads);
  const Outcome outcome = execute(*this, run, *workspace, threads, version);
  for (const Buffer& buffer : buffers) {
    if (buffer.written) ++buffer.storage->version;
  }
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(workspace));
  return outcome;
}

}  // namespace pynet
