// The memory that one run of a program works in.
#pragma once

#include <vector>

#include "runtime/pacer.h"
#include "runtime/program.h"

namespace pynet {

class Workspace {
 public:
  // What one thread needs to call kernels.
  struct View {
    std::vector<std::vector<std::byte*>> starts;  // of each instruction's operands
    std::byte** operands;
    std::byte* scratch;
    mutable Memory spare;
  };

  Workspace(const Program& program, Index rows, int threads);

  bool fits(Index rows, int threads) const { return rows <= rows_ && threads <= threads_; }
  const View& view(int thread) const { return views_[thread]; }
  // The local buffers that threads use when they work on one slice together.
  const View& team_view() const { return views_.back(); }

  Pacer pacer;

  // What the prologue's results in this workspace were computed from.
  Index prologue_rows = -1;
  std::uint64_t prologue_version = 0;

 private:
  Index rows_;
  int threads_;
  Memory memory_;
  std::vector<View> views_;
};

}  // namespace pynet
