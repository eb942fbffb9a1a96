#include "runtime/executor.h"

#include <algorithm>
#include <chrono>
#include <tuple>

#include "runtime/threads.h"
#include "runtime/workspace.h"

namespace pynet {

class Faults {
 public:
  std::mutex mutex;
  std::optional<Fault> first;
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

namespace {

using Clock = std::chrono::steady_clock;

// All in estimated nanoseconds of work.
constexpr double kWorkPerBarrier = 1500;  // a thread's share must outweigh moving data to its core
constexpr double kWorkPerWakeUp = 15000;  // and, over a whole run, the cost of starting it
constexpr double kWorkPerHelper = 1000;   // a smaller share of one loop isn't worth handing out
constexpr double kWorkPerTheft = 10000;
constexpr double kExchangeShare = 0.1;  // of the work, lost in passing results between cores
constexpr int kMostVictims = 2;
constexpr double kWorkPerClockReading = 50000;

// The i-th of the cuts that divide `total` into nearly equal `pieces`.
Index cut(Index total, Index pieces, Index i) {
  return i == 0 ? 0 : i == pieces ? total : total * i / pieces;
}

// For each piece of a loop over rows, the latest turn in which a thread took it.
struct Claims {
  static constexpr Index kMost = 64;
  struct alignas(64) Turn {
    std::atomic<Index> value;
  };
  std::unique_ptr<Turn[]> turns;
};

// One member of the team. All members make the same decisions, so they need no messages.
class Worker {
 public:
  Worker(const Run& run, const Workspace& workspace, Barrier& barrier, Claims& claims,
         Faults& faults, Share team, Index instructions)
      : workspace_(workspace),
        own_(workspace.view(team.index)),
        barrier_(barrier),
        claims_(claims),
        team_(team),
        timings_(run.timings ? run.timings + team.index * instructions : nullptr),
        batch_{run.feeds, run.outputs, run.order, run.start, run.stop, &faults} {
    call_.operands = own_.operands;
    call_.scratch = own_.scratch;
    call_.spare = &own_.spare;
    call_.batch = &batch_;
  }

  void begin_batch(Index start, Index rows) {
    batch_.start = start;
    unit(Unit::one) = 1;
    unit(Unit::rows) = rows;
    unit(Unit::parts) = std::clamp<Index>(rows, 1, kMaxParts);
  }

  // Returns false if the team must halt. With `last`, it halts once these phases are done.
  bool run_phases(const std::vector<Phase>& phases, bool last) {
    for (const Phase& phase : phases) {
      int next_thread = 0;
      for (const Loop& loop : phase) run_loop(loop, next_thread);
      if (last && &phase == &phases.back()) batch_.faults->halt = true;
      if (wait()) return false;
    }
    return true;
  }

 private:
  Index& unit(Unit which) { return call_.units[static_cast<int>(which)]; }
  bool wait() { return barrier_.wait(team_.count, batch_.faults->halt); }

  // Gives each thread slices of its own if there are enough; if not, all share each instruction.
  void run_loop(const Loop& loop, int& next_thread) {
    const Index extent = loop.extent.value_or(unit(Unit::rows));
    const Index pieces = loop.partitioned ? unit(Unit::parts) : extent;
    if (team_.count == 1) return run_pieces(loop, extent, 0, pieces, false);

    const double cost = loop.cost(unit(Unit::rows));
    if (is_better_together(loop, extent, pieces)) return run_pieces(loop, extent, 0, pieces, true);
    const auto most = static_cast<double>(std::clamp<Index>(pieces, 1, team_.count));
    const auto helpers = static_cast<int>(std::clamp(cost / kWorkPerHelper, 1.0, most));
    const int rank = (team_.index + team_.count - next_thread) % team_.count;
    next_thread = (next_thread + helpers) % team_.count;
    if (!loop.extent && helpers == team_.count &&
        cost > kWorkPerTheft * pieces_to_steal(loop, extent)) {
      return run_with_stealing(loop, extent);
    }
    if (rank >= helpers) return;
    run_pieces(loop, extent, cut(pieces, helpers, rank), cut(pieces, helpers, rank + 1), false);
  }

  bool is_better_together(const Loop& loop, Index extent, Index pieces) {
    const Index slices = loop.partitioned ? pieces : (extent + loop.chunk - 1) / loop.chunk;
    const auto barriers =
        static_cast<double>(loop.instructions.size() * std::max<Index>(slices, 1));
    const double cost = loop.cost(unit(Unit::rows)), waiting = kWorkPerBarrier * barriers;
    const Index rounds = (pieces + team_.count - 1) / team_.count;
    if (4 * pieces <= 3 * rounds * team_.count) return cost > 2 * waiting;  // a quarter would idle
    // Threads that divide few rows each read all the weights; together, each reads a part.
    const double reading = loop.extent ? 0 : loop.fixed_cost * (team_.count - 1) / team_.count;
    return reading > waiting + kExchangeShare * (cost - loop.fixed_cost) / team_.count;
  }

  Index pieces_to_steal(const Loop& loop, Index rows) {
    if (loop.partitioned) return unit(Unit::parts);
    const Index slices_each = (rows + loop.chunk * team_.count - 1) / (loop.chunk * team_.count);
    return std::min({slices_each * team_.count, rows, Claims::kMost});
  }

  // Cores differ in speed, and share them with other work. So a thread that is done with its own
  // pieces goes on with those of the others, from their far ends.
  void run_with_stealing(const Loop& loop, Index rows) {
    const Index pieces = pieces_to_steal(loop, rows), turn = ++turns_;
    const auto run_if_free = [&](Index piece) {
      if (claims_.turns[piece].value.exchange(turn, std::memory_order_relaxed) == turn)
        return false;
      const Index part = loop.partitioned ? piece : 0;
      run_range(loop, cut(rows, pieces, piece), cut(rows, pieces, piece + 1), part, false);
      return true;
    };
    for (int distance = 0; distance < std::min(team_.count, kMostVictims + 1); ++distance) {
      const int owner = (team_.index + distance) % team_.count;
      Index begin = cut(pieces, team_.count, owner), end = cut(pieces, team_.count, owner + 1);
      while (begin < end && run_if_free(distance == 0 ? begin++ : --end)) continue;
    }
  }

  void run_pieces(const Loop& loop, Index extent, Index begin, Index end, bool together) {
    if (!loop.partitioned) return run_range(loop, begin, end, 0, together);
    const Index parts = unit(Unit::parts);
    for (Index part = begin; part < end; ++part) {
      run_range(loop, cut(extent, parts, part), cut(extent, parts, part + 1), part, together);
    }
  }

  void run_range(const Loop& loop, Index begin, Index end, Index part, bool together) {
    const Index length = end - begin;
    const Index slices = length <= loop.chunk ? 1 : (length + loop.chunk - 1) / loop.chunk;
    std::byte* const* buffers = (together ? workspace_.team_view() : own_).buffers.data();
    call_.share = together ? team_ : Share{0, 1};
    for (Index slice = 0; slice < slices; ++slice) {
      const Index first = call_.first = begin + cut(length, slices, slice);
      unit(Unit::slice) = begin + cut(length, slices, slice + 1) - first;
      for (const Instruction& instruction : loop.instructions) {
        std::byte** address = own_.operands;
        bool partial = false;
        for (const Operand& operand : instruction.operands) {
          *address++ = buffers[operand.buffer] + operand.step * first + operand.part_step * part;
          partial |= operand.part_step != 0;
        }
        call_.accumulate = partial && slice > 0;
        timings_ ? run_timed(instruction) : instruction.kernel->run(call_);
        if (together) wait();
      }
    }
  }

  void run_timed(const Instruction& instruction) {
    const auto start = Clock::now();
    instruction.kernel->run(call_);
    const std::chrono::duration<double> spent = Clock::now() - start;
    timings_[instruction.number] += spent.count();
  }

  const Workspace& workspace_;
  const Workspace::View& own_;
  Barrier& barrier_;
  Claims& claims_;
  const Share team_;
  double* const timings_;
  Batch batch_;
  Call call_{};
  Index turns_ = 0;
};

}  // namespace

int useful_threads(const Program& program, const Run& run) {
  if (run.max_threads <= 1 || program.step.empty()) return 1;
  const Index rows = run.stop - run.start;
  const double cost = program.step_cost(std::min(rows, run.batch_size));
  const double steps = std::max(1.0, static_cast<double>(rows) / run.batch_size);
  const double threads =
      std::min(cost / (kWorkPerBarrier * program.step.size()), cost * steps / kWorkPerWakeUp);
  return static_cast<int>(std::clamp<double>(threads, 1, run.max_threads));
}

Outcome execute(const Program& program, const Run& run, Workspace& workspace, int threads,
                std::uint64_t version) {
  Barrier barrier;
  Claims claims{threads > 1 ? std::make_unique<Claims::Turn[]>(Claims::kMost) : nullptr};
  Faults faults;
  Outcome outcome{};
  const bool many_steps = run.stop - run.start > run.batch_size;
  const auto deadline = (many_steps ? Clock::now() : Clock::time_point{}) +
                        std::chrono::duration<double>(run.seconds);
  const auto steps_per_reading =
      static_cast<Index>(kWorkPerClockReading / (program.step_cost(run.batch_size) + 100)) + 1;
  const Index cached_rows = workspace.prologue_version == version ? workspace.prologue_rows : -1;

  const auto work = [&](int index, int size) {
    Worker worker(run, workspace, barrier, claims, faults, {index, size},
                  program.instruction_count);
    Index position = run.start, prologue_rows = cached_rows, until_reading = steps_per_reading;
    bool going = true;
    do {  // no rows is still one step: a sum over nothing has a value
      const Index rows = std::min(run.batch_size, run.stop - position);
      worker.begin_batch(position, rows);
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
  if (outcome.fault) workspace.prologue_rows = -1;
  return outcome;
}

}  // namespace pynet
