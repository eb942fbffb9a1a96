#include "runtime/executor.h"

#include <algorithm>
#include <chrono>
#include <tuple>

#include "runtime/interruption.h"
#include "runtime/threads.h"
#include "runtime/work_assignment.h"
#include "runtime/workspace.h"
#include "runtime/zero_copy.h"

namespace pynet {

class Faults {
 public:
  std::mutex mutex;
  std::optional<Fault> first;
  std::atomic<bool> has_non_finite{false};
  alignas(64) std::atomic<bool> halt{false};  // also raised when the run's time is up
};

void report(Faults& faults, Index tag, Index position, double value) {
  const std::lock_guard lock(faults.mutex);
  // Tags follow the order of computation, so this keeps the cause and drops its effects.
  if (!faults.first ||
      std::tie(tag, position) < std::tie(faults.first->tag, faults.first->position)) {
    faults.first = Fault{tag, position, value};
  }
  faults.halt = true;
}

void note_non_finite(Faults& faults) { faults.has_non_finite = true; }

std::byte* reserve(const Call& call, Index bytes) {
  try {
    if (!call.spare->data() || call.spare->bytes() < bytes) *call.spare = Memory(bytes + bytes / 2);
    return call.spare->data();
  } catch (const OutOfMemory&) {  // an exception must not escape the parallel region
    report(*call.batch->faults, kOutOfMemory, 0, static_cast<double>(bytes));
    return nullptr;
  }
}

namespace {

using Clock = std::chrono::steady_clock;
using Mode = WorkAssignment::Mode;

constexpr int kMostStealTargets = 2;            // other threads that one thread steals from
constexpr double kWorkPerClockReading = 50000;  // in estimated nanoseconds

// For work stealing: the latest generation in which a thread claimed each piece. Every loop that is
// run this way starts a new generation, so claims never need to be cleared.
struct Claims {
  struct alignas(64) Generation {
    std::atomic<Index> value;
  };
  std::unique_ptr<Generation[]> generations;
};

// One thread of the team. All threads make the same decisions, so they need no messages.
class Worker {
 public:
  Worker(const Plan& plan, const Run& run, const Workspace& workspace, Barrier& barrier,
         Claims& claims, Faults& faults, ThreadIndex thread)
      : plan_(plan),
        workspace_(workspace),
        own_(workspace.view(thread.index)),
        barrier_(barrier),
        claims_(claims),
        thread_(thread),
        interruption_(run.interruption),
        can_undo_(run.can_undo),
        timings_(run.timings ? run.timings + thread.index * plan.instruction_count : nullptr),
        batch_{run.feeds, run.outputs, run.order, run.start, run.stop, &faults} {
    call_.scratch = own_.scratch;
    call_.spare = &own_.spare;
    call_.batch = &batch_;
  }

  void begin_batch(Index start, Index rows, Index most_parts) {
    batch_.start = start;
    batch_.verifies = start + rows == batch_.stop;
    unit(Unit::one) = 1;
    unit(Unit::rows) = rows;
    unit(Unit::parts) = parts_of(rows, most_parts);
    updating_ = false;
  }

  // Returns false if the team must halt. With `last`, it halts once these phases are done.
  bool run_phases(const std::vector<Phase>& phases, bool last) {
    const WorkAssignment* assignment = thread_.count > 1 ? assignments_in(phases) : nullptr;
    for (const Phase& phase : phases) {
      // Whoever has given up says so at the barrier, so the threads start updating together.
      if (interruption_ && !can_undo_) updating_ |= has_updates(phase);
      for (const Loop& loop : phase) {
        run_loop(loop, assignment
                           ? *assignment++
                           : WorkAssignment{Mode::independent, 0, loop.pieces(unit(Unit::rows))});
      }
      if (last && &phase == &phases.back()) batch_.faults->halt = true;
      if (wait()) return false;
    }
    return true;
  }

 private:
  Index& unit(Unit which) { return call_.units[static_cast<int>(which)]; }
  bool wait() { return barrier_.wait(thread_.count, batch_.faults->halt); }

  const WorkAssignment* assignments_in(const std::vector<Phase>& phases) {
    if (const std::pair wanted{&phases, unit(Unit::rows)}; wanted != assignments_are_for_) {
      assignments_are_for_ = wanted;
      assignments_.clear();
      for (const Phase& phase : phases) assign_work(phase, unit(Unit::rows), thread_, assignments_);
    }
    return assignments_.data();
  }

  void run_loop(const Loop& loop, const WorkAssignment& assignment) {
    const Index rows = unit(Unit::rows), parts = unit(Unit::parts);
    const bool cooperative = assignment.mode == Mode::cooperative;
    if (assignment.mode == Mode::stealing) return run_with_stealing(loop, rows, assignment.end);
    if (loop.parts) {
      for (Index part = assignment.begin; part < assignment.end; ++part) {
        run_range(loop, cut(rows, parts, part), cut(rows, parts, part + 1), part, cooperative);
      }
    } else if (assignment.begin < assignment.end) {
      run_range(loop, assignment.begin, assignment.end, 0, cooperative);
    }
  }

  // Work stealing, because cores differ in speed and load. A thread that has finished its own
  // pieces takes those of the next threads, from the back.
  void run_with_stealing(const Loop& loop, Index rows, Index pieces) {
    const Index generation = ++generation_;
    const auto run_if_free = [&](Index piece) {
      if (claims_.generations[piece].value.exchange(generation, std::memory_order_relaxed) ==
          generation)
        return false;
      const Index part = loop.parts ? piece : 0;
      run_range(loop, cut(rows, pieces, piece), cut(rows, pieces, piece + 1), part, false);
      return true;
    };
    for (int distance = 0; distance < std::min(thread_.count, kMostStealTargets + 1); ++distance) {
      const int owner = (thread_.index + distance) % thread_.count;
      Index begin = cut(pieces, thread_.count, owner), end = cut(pieces, thread_.count, owner + 1);
      while (begin < end && run_if_free(distance == 0 ? begin++ : --end)) continue;
    }
  }

  void run_range(const Loop& loop, Index begin, Index end, Index part, bool cooperative) {
    const Index length = end - begin, extent = loop.extent.value_or(unit(Unit::rows));
    const Index slices = length <= loop.chunk ? 1 : (length + loop.chunk - 1) / loop.chunk;
    const Workspace::View& view = cooperative ? workspace_.team_view() : own_;
    call_.thread = cooperative ? thread_ : ThreadIndex{0, 1};
    for (Index slice = 0; slice < slices; ++slice) {
      const Index first = begin + cut(length, slices, slice);
      const Index units = begin + cut(length, slices, slice + 1) - first;
      const bool is_last = first + units == extent, tries_zero_copy = !is_last && !batch_.order;
      loop.for_calls([&](const Instruction& instruction, Index time) {
        call_.first = instruction.extent ? 0 : first;
        unit(Unit::slice) = instruction.extent ? instruction.extent : units;
        const bool moves = instruction.moves_with_time();
        // A repeat computes into its own buffers, or between other steps of a sequence.
        call_.is_last = instruction.calls ? !moves : is_last;
        call_.operands = view.starts[instruction.number].data();
        call_.accumulate = false;
        if (first > 0 || part > 0 || moves || tries_zero_copy)
          move_operands(instruction, part, time, units, slice > 0);
        if (tries_zero_copy) use_zero_copy_operands(instruction, extent);
        interruption_ ? run_interruptibly(loop, instruction, units) : run_call(instruction);
        if (cooperative) wait();
      });
    }
  }

  void move_operands(const Instruction& instruction, Index part, Index time, Index units,
                     bool continues_part) {
    for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
      const Operand& operand = instruction.operands[i];
      own_.operands[i] = call_.operands[i] + operand.stride * call_.first +
                         operand.part_stride * part + operand.offset_at(time, units);
      call_.accumulate |= continues_part && operand.part_stride != 0;
    }
    call_.operands = own_.operands;
  }

  void use_zero_copy_operands(const Instruction& instruction, Index extent) {
    for (const ZeroCopyOperand& zero_copy : instruction.zero_copy) {
      if (std::byte* address = zero_copy_address(plan_, zero_copy, call_, extent))
        own_.operands[zero_copy.operand] = address;
    }
  }

  bool gives_up() const {
    if (updating_ || !interruption_->has_come()) return false;
    report(*batch_.faults, kInterrupted, 0, 0);
    return true;
  }

  // Splits a long call into short ones, as if for more threads, and checks for Ctrl-C between them.
  // After Ctrl-C the rest are skipped, unless updates have begun that cannot be undone.
  void run_interruptibly(const Loop& loop, const Instruction& instruction, Index units) {
    const ThreadIndex whole = call_.thread;
    const double cost = loop.cost(unit(Unit::rows)) * units /
                        std::max<Index>(instruction.calls, 1) /
                        std::max<Index>(loop.extent.value_or(unit(Unit::rows)), 1) / whole.count;
    const int subcalls = static_cast<int>(std::min(cost / kLongWork, 1e5)) + 1;
    for (int i = 0; i < subcalls && !gives_up(); ++i) {
      call_.thread = {whole.index * subcalls + i, whole.count * subcalls};
      run_call(instruction);
    }
    call_.thread = whole;
  }

  void run_call(const Instruction& instruction) {
    if (!timings_) return instruction.kernel->run(call_);
    const auto start = Clock::now();
    instruction.kernel->run(call_);
    const std::chrono::duration<double> spent = Clock::now() - start;
    timings_[instruction.number] += spent.count();
  }

  const Plan& plan_;
  const Workspace& workspace_;
  const Workspace::View& own_;
  Barrier& barrier_;
  Claims& claims_;
  const ThreadIndex thread_;
  const Interruption* const interruption_;
  const bool can_undo_;
  double* const timings_;
  Batch batch_;
  Call call_{};
  Index generation_ = 0;
  bool updating_ = false;
  std::vector<WorkAssignment> assignments_;
  std::pair<const std::vector<Phase>*, Index> assignments_are_for_{};
};

}  // namespace

Outcome execute(const Program& program, const Run& run, Workspace& workspace, int threads,
                std::uint64_t version) {
  Barrier barrier;
  Claims claims{threads > 1 ? std::make_unique<Claims::Generation[]>(kMostStolenPieces) : nullptr};
  Faults faults;
  Outcome outcome{};
  const bool many_steps = run.stop - run.start > run.batch_size;
  const auto deadline = (many_steps ? Clock::now() : Clock::time_point{}) +
                        std::chrono::duration<double>(run.seconds);
  const auto steps_per_reading =
      static_cast<Index>(kWorkPerClockReading / (cost_of(program.step, run.batch_size) + 100)) + 1;
  const Index cached_rows = workspace.prologue_version == version ? workspace.prologue_rows : -1;

  const auto work = [&](int index, int size) {
    Worker worker(program, run, workspace, barrier, claims, faults, {index, size});
    Index position = run.start, prologue_rows = cached_rows, until_reading = steps_per_reading;
    bool going = true;
    do {  // no rows is still one step: a sum over nothing has a value
      const Index rows = std::min(run.batch_size, run.stop - position);
      worker.begin_batch(position, rows, program.parts);
      const bool stale =
          prologue_rows < 0 || (program.prologue_counts_rows && rows != prologue_rows);
      if (stale && !worker.run_phases(program.prologue, false)) break;
      prologue_rows = rows;
      bool late = false;
      if (index == 0 && many_steps && --until_reading == 0) {
        until_reading = steps_per_reading;
        late = Clock::now() >= deadline;
      }
      going = worker.run_phases(program.step, late);
      if (going || !faults.first) position += rows;
    } while (going && position < run.stop);
    if (index != 0) return;
    outcome.position = position;
    outcome.threads = size;
    workspace.prologue_rows = prologue_rows;
  };
  run_team(threads, std::cref(work));

  workspace.prologue_version = version;
  outcome.fault = faults.first;
  outcome.is_finite = outcome.position == run.stop && !faults.first && !faults.has_non_finite;
  if (outcome.fault) workspace.prologue_rows = -1;
  return outcome;
}

}  // namespace pynet
