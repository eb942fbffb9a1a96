#include "runtime/program.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>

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

bool has_updates(const Phase& phase) {
  return std::any_of(phase.begin(), phase.end(), std::mem_fn(&Loop::updates));
}

double cost_of(std::span<const Phase> phases, Index rows) {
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
  return run.interruption && is_worth_a_backup(run) ? run_with_backup(run) : run_in_workspace(run);
}

// Says whether Ctrl-C would wait long for the updates, and a copy of the variables takes far less.
bool Program::is_worth_a_backup(const Run& run) const {
  constexpr double kLongWait = 5e8, kWorkPerByte = 25;  // in estimated nanoseconds
  const auto first = std::find_if(step.begin(), step.end(), has_updates);
  double bytes = 0;
  for (const Buffer& buffer : buffers) bytes += buffer.written ? buffer.bytes : 0;
  const double wait = cost_of({first, step.end()}, std::min(run.batch_size, run.stop - run.start));
  return wait > std::max(kLongWait, bytes * kWorkPerByte);
}

Outcome Program::run_with_backup(Run run) {
  std::vector<std::pair<Storage*, std::unique_ptr<Storage>>> copies;
  for (const Buffer& buffer : buffers) {
    if (!buffer.written) continue;
    copies.emplace_back(buffer.storage.get(), std::make_unique<Storage>(buffer.storage->bytes()));
  }
  run.can_undo = true;
  for (const Index stop = run.stop;; run.start = run.stop) {
    run.stop = run.start + std::min(run.batch_size, stop - run.start);
    for (auto& [variable, copy] : copies) copy->copy_from(*variable, run.max_threads);
    const Outcome outcome = run_in_workspace(run);
    if (outcome.fault && outcome.fault->tag == kInterrupted) {
      for (auto& [variable, copy] : copies) variable->copy_from(*copy, run.max_threads);
    }
    if (outcome.fault || run.stop == stop || std::isfinite(run.seconds)) return outcome;
  }
}

Outcome Program::run_in_workspace(const Run& run) {
  const auto sum_of_versions = [&](bool written) {
    std::uint64_t sum = 0;
    for (const Buffer& buffer : buffers) {
      if (buffer.storage && buffer.written == written) sum += buffer.storage->version;
    }
    return sum;
  };
  const std::uint64_t version = sum_of_versions(false), written_version = sum_of_versions(true);
  const int threads = useful_threads(*this, run);
  auto workspace = take_workspace(std::min(run.batch_size, run.stop - run.start), threads);
  workspace->attach();
  const Outcome outcome =
      (threads == 1 ? execute : execute_autotuned)(*this, run, *workspace, threads, version);
  std::uint64_t expected = written_version;
  for (const Buffer& buffer : buffers) {
    if (!buffer.written) continue;
    const std::uint64_t next = ++buffer.storage->version;
    ++expected;
    if (outcome.is_finite) buffer.storage->finite_version = next;
  }
  if (sum_of_versions(true) != expected) {  // under Hogwild, another run has written meanwhile
    for (const Buffer& buffer : buffers) {
      if (buffer.written) ++buffer.storage->version;
    }
  }
  if (outcome.fault && outcome.fault->tag == kOutOfMemory) throw OutOfMemory(outcome.fault->value);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(workspace));
  return outcome;
}

}  // namespace pynet
