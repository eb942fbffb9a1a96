#include "runtime/work_assignment.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace pynet {
namespace {

using Mode = WorkAssignment::Mode;

// All in estimated nanoseconds of work.
constexpr double kWorkPerBarrier = 1500;  // a thread's work must outweigh moving data to its core
constexpr double kWorkPerWakeUp = 15000;  // and, over a whole run, the cost of starting it
constexpr double kWorkPerHelper = 1000;   // less of a loop isn't worth another thread
constexpr double kWorkPerStolenPiece = 10000;
constexpr double kExchangeFraction = 0.1;  // of the work, lost in passing results between cores

bool should_cooperate(const Loop& loop, Index rows, int team) {
  const Index pieces = loop.pieces(rows);
  const Index slices = loop.parts ? pieces : (pieces + loop.chunk - 1) / loop.chunk;
  Index calls = 0;
  for (const Instruction& one : loop.instructions) calls += std::max<Index>(one.calls, 1);
  const auto barriers = static_cast<double>(calls * std::max<Index>(slices, 1));
  const double cost = loop.cost(rows), waiting = kWorkPerBarrier * barriers;
  const Index rounds = (pieces + team - 1) / team;
  if (4 * pieces <= 3 * rounds * team) return cost > 2 * waiting;  // a quarter would idle
  // Threads that divide few rows each read all the weights; cooperating, each reads a part.
  const double reading = loop.extent ? 0 : loop.fixed_cost * (team - 1) / team;
  return reading > waiting + kExchangeFraction * (cost - loop.fixed_cost) / team;
}

Index pieces_to_steal(const Loop& loop, Index rows, int team) {
  if (loop.parts) return loop.pieces(rows);
  const Index slices_each = (rows + loop.chunk * team - 1) / (loop.chunk * team);
  return std::min({slices_each * team, rows, kMostStolenPieces});
}

// Splits a loop so that the threads, which already have these loads, finish together.
WorkAssignment balance_load(const Loop& loop, Index rows, int own_index,
                            std::vector<double> loads) {
  const double level = std::accumulate(loads.begin(), loads.end(), loop.cost(rows)) / loads.size();
  double total = 0;
  for (double& load : loads) load = total += std::max(level - load, 0.0);
  const auto edge = [&](int thread) {
    return thread == 0 ? 0 : std::llround(loads[thread - 1] / total * loop.pieces(rows));
  };
  return {Mode::independent, edge(own_index), edge(own_index + 1)};
}

}  // namespace

int useful_threads(const Program& program, const Run& run) {
  if (run.max_threads <= 1 || program.step.empty()) return 1;
  const Index rows = run.stop - run.start;
  const double cost = cost_of(program.step, std::min(rows, run.batch_size));
  const double steps = std::max(1.0, static_cast<double>(rows) / run.batch_size);
  const double threads =
      std::min(cost / (kWorkPerBarrier * program.step.size()), cost * steps / kWorkPerWakeUp);
  return static_cast<int>(std::clamp<double>(threads, 1, run.max_threads));
}

void assign_work(const Phase& phase, Index rows, ThreadIndex thread,
                 std::vector<WorkAssignment>& assignments) {
  const int team = thread.count;
  const std::size_t first = assignments.size();
  std::vector<double> loads(team);  // from the loops that only some threads run
  const Loop* largest = nullptr;    // of those over weights that all threads run
  int next_thread = 0;
  for (const Loop& loop : phase) {
    const Index pieces = loop.pieces(rows);
    const double cost = loop.cost(rows);
    const auto most = static_cast<double>(std::clamp<Index>(pieces, 1, team));
    const auto helpers = static_cast<int>(std::clamp(cost / kWorkPerHelper, 1.0, most));
    if (should_cooperate(loop, rows, team)) {
      assignments.push_back({Mode::cooperative, 0, pieces});
    } else if (helpers < team) {
      const int rank = std::min((thread.index + team - next_thread) % team, helpers);
      assignments.push_back({Mode::independent, cut(pieces, helpers, rank),
                             cut(pieces, helpers, std::min(rank + 1, helpers))});
      for (int i = 0; i < helpers; ++i, next_thread = (next_thread + 1) % team) {
        loads[next_thread] += cost / helpers;
      }
    } else if (!loop.extent && cost > kWorkPerStolenPiece * pieces_to_steal(loop, rows, team)) {
      assignments.push_back({Mode::stealing, 0, pieces_to_steal(loop, rows, team)});
    } else {
      assignments.push_back({Mode::independent, cut(pieces, team, thread.index),
                             cut(pieces, team, thread.index + 1)});
      if (loop.extent && (!largest || cost > largest->cost(rows))) largest = &loop;
    }
  }
  if (largest)
    assignments[first + (largest - phase.data())] =
        balance_load(*largest, rows, thread.index, loads);
}

}  // namespace pynet
