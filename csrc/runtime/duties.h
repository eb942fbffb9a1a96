// Divides the loops of a phase among a team. Every member works out the same division.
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
struct Duty {
  enum class Way {
    alone,     // it runs the pieces [begin, end)
    together,  // it runs its share of every kernel call, for all pieces
    stealing,  // the rows are cut into `end` pieces, and it takes what others haven't reached
  };
  Way way;
  Index begin;
  Index end;
};

// How many threads the run has enough work for.
int useful_threads(const Program& program, const Run& run);

// A phase's loop over rows comes first, so it goes to the first threads: `Workspace` counts on it.
// Appends a member's duty in each loop of a phase, for a batch of that many rows.
void assign_duties(const Phase& phase, Index rows, Share member, std::vector<Duty>& duties);

}  // namespace pynet
