#include "runtime/workspace.h"

#include <algorithm>

#include "runtime/fence.h"

namespace pynet {
namespace {

// Hands out aligned offsets, each with slack behind it.
class Layout {
 public:
  Index reserve(Index bytes, Index copies = 1) {
    constexpr double kLimit = 0x1p60;  // past any machine, and short of overflow
    const double wanted = static_cast<double>(bytes) * copies + end_;
    if (wanted > kLimit) throw OutOfMemory(wanted);
    const Index offset = end_;
    end_ += (bytes * copies + 2 * kSlack - 1) / kSlack * kSlack + kFenceBytes;
    if (kFenceBytes > 0) gaps_.push_back({offset + bytes * copies + kSlack, end_});
    return offset;
  }
  Index end() const { return end_; }
  void fence_gaps(std::byte* start) const {
    for (const auto& [begin, end] : gaps_) fence(start + begin, start + end);
  }

 private:
  Index end_ = 0;
  std::vector<std::pair<Index, Index>> gaps_;
};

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

Workspace::Workspace(const Program& program, Index rows, int threads)
    : rows_(rows), threads_(threads), views_(threads > 1 ? threads + 1 : 1) {
  Index scratch_bytes = 0;
  std::size_t operands = 0;
  for_instructions(program, [&](const Instruction& instruction) {
    scratch_bytes = std::max(scratch_bytes, instruction.kernel->scratch_bytes);
    operands = std::max(operands, instruction.operands.size());
  });

  Layout common, own;
  std::vector<Index> offsets;
  for (const Buffer& buffer : program.buffers) {
    const Index copies = buffer.place == Place::rows      ? rows
                         : buffer.place == Place::partial ? parts_of(rows, program.parts)
                                                          : 1;
    Layout& layout = buffer.place == Place::local ? own : common;
    offsets.push_back(buffer.storage ? 0 : layout.reserve(buffer.bytes, copies));
  }
  const Index operands_offset = own.reserve(operands * sizeof(std::byte*));
  const Index scratch_offset = own.reserve(scratch_bytes);
  const Index own_offset = common.reserve(own.end(), views_.size());
  memory_ = Memory(common.end(), scratch_bytes + own.end() * (views_.size() - 1));
  common.fence_gaps(memory_.data());

  std::byte* own_start = memory_.data() + own_offset;
  for (View& view : views_) {
    for_instructions(program, [&](const Instruction& instruction) {
      std::vector<std::byte*>& starts = view.starts.emplace_back();
      for (const Operand& operand : instruction.operands) {
        const Buffer& buffer = program.buffers[operand.buffer];
        std::byte* start = buffer.storage                 ? buffer.storage->data()
                           : buffer.place == Place::local ? own_start
                                                          : memory_.data();
        starts.push_back(start + offsets[operand.buffer]);
      }
    });
    view.operands = reinterpret_cast<std::byte**>(own_start + operands_offset);
    view.scratch = own_start + scratch_offset;
    own.fence_gaps(own_start);
    own_start += own.end();
  }
}

}  // namespace pynet
