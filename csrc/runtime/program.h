// A compiled step: phases of loops of kernel calls, over memory planned in advance.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "runtime/kernel.h"
#include "runtime/memory.h"
#include "runtime/parameters.h"

namespace pynet {

// Rows are summed in as many groups as the plan says, whatever the number of threads.
inline Index parts_of(Index rows, Index most) { return std::clamp<Index>(rows, 1, most); }

// Estimated nanoseconds of work that is too long to do without watching for Ctrl-C.
inline constexpr double kLongWork = 5e7;

enum class Place {
  storage,     // a variable or constant
  fixed,       // `bytes` in the workspace
  rows,        // `bytes` for each row of the batch
  partial,     // `bytes` for each partial sum
  local,       // `bytes` for each thread: a value that lives only within one slice of a loop
  persistent,  // `bytes` that the prologue fills, and later runs read
};

struct Buffer {
  Place place;
  Index bytes;
  std::shared_ptr<Storage> storage;
  bool written;
  // Loops over rows need this much of a local buffer for each row, up to that of a whole slice.
  Index row_bytes;
  Index slice_bytes;

  Index local_bytes(Index rows) const {
    const bool is_whole = row_bytes == 0 || rows > slice_bytes / row_bytes;
    return std::max(bytes, is_whole ? slice_bytes : rows * row_bytes);
  }
};

// An operand starts at its buffer + stride × the slice's first unit + part_stride × the part
// + its offset at the step of the innermost repeat around it.
struct Operand {
  int buffer;
  Index stride;
  Index part_stride;
  Index time_stride;
  Index row_time_stride;  // for each row of the slice, whose sequences are time-major

  Index offset_at(Index time, Index rows) const {
    return time * (time_stride + row_time_stride * rows);
  }
};

// An operand that may point straight into a caller's array, instead of at a copy of its slice.
struct ZeroCopyOperand {
  int operand;
  bool is_output;
  std::size_t port;
  Type type;
  Index stride;  // in bytes, for each unit of the loop
};

struct Instruction {
  std::unique_ptr<Parameters> parameters;
  std::unique_ptr<Kernel> kernel;
  std::vector<Operand> operands;
  std::vector<ZeroCopyOperand> zero_copy;
  Index number = 0;  // its place among all those of the program
  Index calls = 0;   // if it belongs to a repeat, how often a slice calls it
  Index extent = 0;  // if it has no rows there, its own units, all of which each call does

  bool moves_with_time() const {
    return calls && std::ranges::any_of(operands, [](auto& x) { return x.offset_at(1, 1); });
  }
};

// The instructions [begin, end) of a loop, which each slice runs for `length` time steps.
struct Repeat {
  std::size_t begin, end;
  Index length;
  bool reverse;
};

// Instructions fused over a common axis: each slice of it runs through all of them in turn.
struct Loop {
  std::optional<Index> extent;  // empty for the rows of the batch
  Index chunk;                  // the most units that stay in cache together
  Index parts;  // the plan's if it sums over rows, so that threads don't decide its slices; or 0
  double fixed_cost;  // estimated nanoseconds on one thread
  double row_cost;
  bool updates;  // it changes a variable
  std::vector<Instruction> instructions;
  std::vector<Repeat> repeats;  // in the order in which they begin, with outer ones first

  // Calls visit(instruction, time step) for each call that a slice makes.
  template <class Visit>
  void for_calls(Visit&& visit) const {
    for_calls(0, instructions.size(), 0, 0, visit);
  }

  template <class Visit>
  void for_calls(std::size_t begin, std::size_t end, std::size_t next, Index time,
                 Visit& visit) const {
    while (begin < end) {
      const std::size_t stop = next < repeats.size() ? std::min(repeats[next].begin, end) : end;
      for (; begin < stop; ++begin) visit(instructions[begin], time);
      if (begin == end) return;
      const Repeat& repeat = repeats[next++];
      for (Index step = 0; step < repeat.length; ++step) {
        for_calls(begin, repeat.end, next, repeat.reverse ? repeat.length - 1 - step : step, visit);
      }
      for (begin = repeat.end; next < repeats.size() && repeats[next].begin < begin;) ++next;
    }
  }

  // What threads can take separately.
  Index pieces(Index rows) const { return parts ? parts_of(rows, parts) : extent.value_or(rows); }
  double cost(Index rows) const { return fixed_cost + row_cost * static_cast<double>(rows); }
};

// Loops that don't depend on each other. A barrier follows each phase.
using Phase = std::vector<Loop>;

bool has_updates(const Phase& phase);

// Estimated nanoseconds on one thread.
double cost_of(std::span<const Phase> phases, Index rows);

// What a program expects of a caller's array: `size` elements of a feed or bytes of an output.
struct Port {
  Index size;
  bool per_row;
  bool sparse;
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Port> feeds;
  std::vector<Port> outputs;
  std::vector<Phase> prologue;  // what depends only on the row count and on unwritten storage
  std::vector<Phase> step;
  Index parts = 1;
  bool prologue_counts_rows = false;
  Index instruction_count = 0;
};

// A bad value in the data. The tag tells the compiler's side which check found it.
struct Fault {
  Index tag;
  Index position;
  double value;
};

class Interruption;

// Steps over rows [start, stop) in batches, for about `seconds` at most.
struct Run {
  const Feed* feeds;
  std::byte* const* outputs;
  const Index* order;
  Index start;
  Index stop;
  Index batch_size;
  int max_threads;
  double seconds;
  double* timings;  // if not null, gains the seconds of each [thread, instruction]
  const Interruption* interruption = nullptr;
  bool can_undo = false;  // there is a backup, so Ctrl-C need not wait for updates that have begun
};

struct Outcome {
  Index position;  // of the first row not done
  int threads;
  std::optional<Fault> fault;
  bool is_finite = false;  // the variables that it changed are known to be
};

class Workspace;

class Program : public Plan {
 public:
  Program();
  ~Program();

  // Safe to call from several threads at once: each call has a workspace of its own.
  Outcome run(const Run& run);

 private:
  Outcome run_in_workspace(const Run& run);
  Outcome run_with_backup(Run run);
  bool is_worth_a_backup(const Run& run) const;
  std::unique_ptr<Workspace> take_workspace(Index rows, int threads);

  std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace pynet
