// The memory that one run of a program works in.
#pragma once

#include <memory>
#include <vector>

#include "runtime/program.h"
#include "runtime/thread_autotuner.h"

namespace pynet {

// A workspace owns only the prologue's results. A run's temporaries are in an arena, which the
// programs of one thread share, so a program for each of many shapes costs little memory.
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
  // Points the views into the calling thread's arena.
  void attach();
  const View& view(int thread) const { return views_[thread]; }
  // The local buffers that threads use when they work on one slice together.
  const View& team_view() const { return views_.back(); }

  ThreadAutotuner autotuner;

  // What the prologue's results in this workspace were computed from.
  Index prologue_rows = -1;
  std::uint64_t prologue_version = 0;

 private:
  class Layout;

  // Reserves all the buffers. Once there is memory behind the layouts, it also fills the views.
  void lay_out(Layout& persistent, Layout& arena);

  const Program& program_;
  Index rows_;
  int threads_;
  Index arena_bytes_;
  Index idle_bytes_ = 0;  // of the arena, which the calling thread may never touch
  Memory persistent_;
  std::shared_ptr<Memory> arena_;
  std::vector<View> views_;
};

}  // namespace pynet
