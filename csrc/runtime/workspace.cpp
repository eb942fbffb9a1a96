#include "runtime/workspace.h"

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/fence.h"

namespace pynet {
namespace {

// Rounding a larger arena up could exceed the system's overcommit limit.
constexpr Index kLargestSharedArena = 1 << 30;

// Returns this thread's arena of the next power of two. It lives as long as a workspace holds it.
std::shared_ptr<Memory> shared_arena(Index bytes, Index idle) {
  thread_local std::array<std::weak_ptr<Memory>, 32> arenas;
  const int order = std::bit_width(static_cast<std::uint64_t>(bytes));
  std::shared_ptr<Memory> arena = arenas[order].lock();
  if (!arena) {
    const Index capacity = Index{1} << order;
    arenas[order] = arena = std::make_shared<Memory>(capacity, capacity - bytes + idle);
  }
  return arena;
}

// In the order of their numbers.
template <class Visit>
void for_instructions(const Plan& plan, Visit visit) {
  for (const auto* phases : {&plan.prologue, &plan.step}) {
    for (const Phase& phase : *phases) {
      for (const Loop& loop : phase) {
        for (const Instruction& instruction : loop.instructions) visit(instruction);
      }
    }
  }
}

}  // namespace

// Hands out aligned blocks, each with slack behind it. Without a start, it only counts them.
class Workspace::Layout {
 public:
  explicit Layout(std::byte* start = nullptr) : start_(start) {}

  std::byte* reserve(Index bytes, Index copies = 1) {
    constexpr double kLimit = 0x1p60;  // past any machine, and short of overflow
    const double wanted = static_cast<double>(bytes) * copies + end_;
    if (wanted > kLimit) throw OutOfMemory(wanted);
    const Index offset = end_;
    end_ += (bytes * copies + 2 * kSlack - 1) / kSlack * kSlack + kFenceBytes;
    if (!start_) return nullptr;
    fence(start_ + offset + bytes * copies + kSlack, start_ + end_);
    return start_ + offset;
  }

  Index end() const { return end_; }

 private:
  std::byte* start_;
  Index end_ = 0;
};

Workspace::Workspace(const Program& program, Index rows, int threads)
    : program_(program), rows_(rows), threads_(threads), views_(threads > 1 ? threads + 1 : 1) {
  Layout persistent, arena;
  lay_out(persistent, arena);
  persistent_ = Memory(persistent.end());
  arena_bytes_ = arena.end();
}

void Workspace::attach() {
  // The sanitizer's fences suit only one layout.
  const bool is_shared = arena_bytes_ <= kLargestSharedArena && kFenceBytes == 0;
  if (arena_ && !is_shared) return;
  auto memory = is_shared ? shared_arena(arena_bytes_, idle_bytes_)
                          : std::make_shared<Memory>(arena_bytes_, idle_bytes_);
  if (memory == arena_) return;
  arena_ = std::move(memory);
  Layout persistent(persistent_.data()), arena(arena_->data());
  lay_out(persistent, arena);
}

void Workspace::lay_out(Layout& persistent, Layout& arena) {
  const std::vector<Buffer>& buffers = program_.buffers;
  Index scratch_bytes = 0;
  std::size_t operands = 0;
  for_instructions(program_, [&](const Instruction& instruction) {
    scratch_bytes = std::max(scratch_bytes, instruction.kernel->scratch_bytes);
    operands = std::max(operands, instruction.operands.size());
  });

  std::vector<std::byte*> starts;
  for (const Buffer& buffer : buffers) {
    const Index copies = buffer.place == Place::rows      ? rows_
                         : buffer.place == Place::partial ? parts_of(rows_, program_.parts)
                                                          : 1;
    Layout& layout = buffer.place == Place::persistent ? persistent : arena;
    starts.push_back(buffer.storage                 ? buffer.storage->data()
                     : buffer.place == Place::local ? nullptr
                                                    : layout.reserve(buffer.bytes, copies));
  }

  Index busy_bytes = 0;
  for (View& view : views_) {
    // The rows go to the first threads, so any further ones need no room for a slice of them.
    const Index rows = &view - views_.data() < rows_ || &view == &team_view() ? rows_ : 0;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (buffers[i].place == Place::local) starts[i] = arena.reserve(buffers[i].local_bytes(rows));
    }
    view.operands = reinterpret_cast<std::byte**>(arena.reserve(operands * sizeof(std::byte*)));
    if (&view == views_.data()) busy_bytes = arena.end();
    view.scratch = arena.reserve(scratch_bytes);
    if (!view.scratch) continue;
    view.starts.clear();
    for_instructions(program_, [&](const Instruction& instruction) {
      std::vector<std::byte*>& own = view.starts.emplace_back();
      for (const Operand& operand : instruction.operands) own.push_back(starts[operand.buffer]);
    });
  }
  idle_bytes_ = arena.end() - busy_bytes;
}

}  // namespace pynet
