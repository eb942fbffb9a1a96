#include "runtime/zero_copy.h"

namespace pynet {
namespace {

bool is_laid_out_as(const Feed& feed, const ZeroCopyOperand& zero_copy, bool per_row) {
  const int bytes = zero_copy.type == Type::float32 ? 4 : 8;
  return feed.kind == (zero_copy.type == Type::int64 ? 'i' : 'f') && feed.item_bytes == bytes &&
         feed.dimensions == 1 && feed.strides[0] == bytes &&
         (!per_row || feed.row_stride == zero_copy.stride) &&
         reinterpret_cast<std::uintptr_t>(feed.data) % bytes == 0;
}

}  // namespace

std::byte* zero_copy_address(const Plan& plan, const ZeroCopyOperand& zero_copy, const Call& call,
                             Index extent) {
  // Kernels read past a slice's end, and the caller's arrays have no slack: enough must follow it.
  const Index end = call.first + call.units[static_cast<int>(Unit::slice)];
  if ((extent - end) * zero_copy.stride < kSlack) return nullptr;
  const Batch& batch = *call.batch;
  const bool per_row = (zero_copy.is_output ? plan.outputs : plan.feeds)[zero_copy.port].per_row;
  const Index offset = ((per_row ? batch.start : 0) + call.first) * zero_copy.stride;
  if (zero_copy.is_output) return batch.outputs[zero_copy.port] + offset;
  const Feed& feed = batch.feeds[zero_copy.port];
  if (!is_laid_out_as(feed, zero_copy, per_row)) return nullptr;
  return const_cast<std::byte*>(feed.data) + offset;  // no kernel writes to its inputs
}

}  // namespace pynet
