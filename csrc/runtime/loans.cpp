#include "runtime/loans.h"

namespace pynet {
namespace {

bool is_laid_out_as(const Feed& feed, const Loan& loan, bool per_row) {
  const int bytes = loan.type == Type::float32 ? 4 : 8;
  return feed.kind == (loan.type == Type::int64 ? 'i' : 'f') && feed.item_bytes == bytes &&
         feed.dimensions == 1 && feed.steps[0] == bytes &&
         (!per_row || feed.row_step == loan.step) &&
         reinterpret_cast<std::uintptr_t>(feed.data) % bytes == 0;
}

}  // namespace

std::byte* borrow(const Plan& plan, const Loan& loan, const Call& call, Index extent) {
  // The caller's arrays have no slack, so their later units must stand in for it.
  const Index end = call.first + call.units[static_cast<int>(Unit::slice)];
  if ((extent - end) * loan.step < kSlack) return nullptr;
  const Batch& batch = *call.batch;
  const bool per_row = (loan.is_output ? plan.outputs : plan.feeds)[loan.port].per_row;
  const Index offset = ((per_row ? batch.start : 0) + call.first) * loan.step;
  if (loan.is_output) return batch.outputs[loan.port] + offset;
  const Feed& feed = batch.feeds[loan.port];
  if (!is_laid_out_as(feed, loan, per_row)) return nullptr;
  return const_cast<std::byte*>(feed.data) + offset;  // no kernel writes to its inputs
}

}  // namespace pynet
