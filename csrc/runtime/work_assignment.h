// Assigns the loops of a phase to a team's threads. Every thread computes the same assignment.
#pragma once

#include <vector>

#include "runtime/program.h"

namespace pynet {

inline constexpr Index kMostStolenPieces = 64;

// The i-th of the cuts that divide `total` into nearly equal `pieces`.
inline Index cut(Index total, Index pieces, Index i) {
  return i == 0 ? 0 : i == pieces ? total : total * i / pieces;
}

// What one thread does of a loop. A piece is a part of the rows, or else one unit.
struct WorkAssignment {
  enum class Mode {
    independent,  // it runs the pieces [begin, end)
    cooperative,  // all threads split each kernel call, for all pieces
    stealing,     // work stealing, over the rows cut into `end` pieces
  };
  Mode mode;
  Index begin;
  Index end;
};

// How many threads the run has enough work for.
int useful_threads(const Program& program, const Run& run);

// Appends a thread's assignment in each loop of a phase, for a batch of that many rows.
// A phase's loop over rows comes first, so it goes to the first threads: `Workspace` relies on it.
void assign_work(const Phase& phase, Index rows, ThreadIndex thread,
                 std::vector<WorkAssignment>& assignments);

}  // namespace pynet
