#include "runtime/program.h"

#include <algorithm>
#include <chrono>

#include "runtime/executor.h"
#include "runtime/work_assignment.h"
#include "runtime/workspace.h"

namespace pynet {

namespace {

// Executes the run in intervals, each with the thread count that the autotuner chooses.
Outcome execute_autotuned(const Program& program, const Run& whole, Workspace& workspace, int most,
                          std::uint64_t version) {
  using Clock = std::chrono::steady_clock;
  Run run = whole;
  const Index rows = std::min(run.batch_size, run.stop - run.start);
  const double cost = cost_of(program.step, rows);
  double seconds_left = run.seconds;
  int largest_team = 0;
  while (true) {
    const ThreadAutotuner::Choice choice = workspace.autotuner.next(most, cost);
    run.seconds = std::min(seconds_left, choice.seconds);
    const auto start = Clock::now();
    Outcome outcome = execute(program, run, workspace, choice.threads, version);
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    workspace.autotuner.report(cost * (outcome.position - run.start) / std::max<Index>(rows, 1),
                               seconds);
    outcome.threads = largest_team = std::max(largest_team, outcome.threads);
    seconds_left -= seconds;
    if (outcome.fault || outcome.position == run.stop || seconds_left <= 0) return outcome;
    run.start = outcome.position;
  }
}

}  // namespace

double cost_of(const std::vector<Phase>& phases, Index rows) {
  double cost = 0;
  for (const Phase& phase : phases) {
    for (const Loop& loop : phase) cost += loop.cost(rows);
  }
  return cost;
}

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
  workspace->attach();
  const Outcome outcome =
      (threads == 1 ? execute : execute_autotuned)(*this, run, *workspace, threads, version);
  for (const Buffer& buffer : buffers) {
    if (buffer.written) ++buffer.storage->version;
  }
  if (outcome.fault && outcome.fault->tag == kOutOfMemory) throw OutOfMemory(outcome.fault->value);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(workspace));
  return outcome;
}

}  // namespace pynet
