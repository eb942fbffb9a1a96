// Kernels at the edge of a program: they read and write the caller's arrays, which have no slack.
#include "kernels/feeds.h"
#include "kernels/strided.h"

namespace pynet::PYNET_ISA {
namespace {

// Copies a slice of the batch out of a feed, converting it to T.
template <class T>
struct Gather : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Index feed_number = integer(parameters, "feed");
  const Size elements = size(parameters, "elements");
  const bool per_row = integer(parameters, "per_row");
  const Index width = elements.factor;  // of a row, or of a unit of the loop
  const bool must_be_finite = integer(parameters, "finite");
  const Index tag = integer(parameters, "tag");
  // Shuffled rows are each a cache miss, so prefetch about 4 KB of them.
  const Index rows_ahead = max(1, min(32, 1024 / max(width, 1)));

  void run(const Call& call) const override {
    const Feed& feed = call.batch->feeds[feed_number];
    with_type_of(feed, [&]<class Source>(Source) { gather<Source>(call, feed); });
  }

  // Converts elements [first, first + count) of a row, or of a feed that has no rows.
  template <class Source>
  static PYNET_INLINE void convert_range(T* to, const Feed& feed, const std::byte* from,
                                         Index first, Index count) {
    const Strided layout{feed.dimensions, feed.shape, feed.strides};
    layout.for_runs(first, count, [&](Index done, Index at, Index length) {
      convert_run<Source>(to + done, from + at, layout.inner_stride(), length);
    });
  }

  template <class Source>
  void gather(const Call& call, const Feed& feed) const {
    const Batch& batch = *call.batch;
    const Index start = (per_row ? batch.start : 0) + call.first, count = width;
    const bool consecutive =
        !batch.order && feed.dimensions == 1 && feed.row_stride == count * feed.strides[0];
    T* const result = operand<T>(call, 0);
    Range done;
    if (!per_row || consecutive) {
      done = thread_range(resolve(elements, call), call.thread);
      const bool is_zero_copy = call.operands[0] == feed.data + start * count * sizeof(T);
      if (!is_zero_copy)
        convert_range<Source>(result + done.begin, feed, feed.data, start * count + done.begin,
                              done.end - done.begin);
    } else {
      const Range rows = thread_range(resolve({1, elements.unit}, call), call.thread);
      const Index *order = batch.order, row_stride = feed.row_stride, stop = batch.stop;
      const bool dense = feed.dimensions == 1 && feed.strides[0] == sizeof(Source);
      const Index early_bytes = dense ? min(count * sizeof(Source), 4096) : 1;
      const std::byte* const data = feed.data;
      const Index ahead = rows_ahead;
      const auto for_rows = [&](auto convert) {
        for (Index row = rows.begin, position = start + row; row < rows.end; ++row, ++position) {
          if (order && position + ahead < stop) {
            const std::byte* later = data + order[position + ahead] * row_stride;
            for (Index i = 0; i < early_bytes; i += 64) __builtin_prefetch(later + i);
            __builtin_prefetch(later + early_bytes - 1);  // rows don't start on cache lines
          }
          convert(result + row * count, data + (order ? order[position] : position) * row_stride);
        }
      };
      if (dense && count == 1) {
        for_rows([](T* to, auto* from) { convert_run<Source>(to, from, sizeof(Source), 1); });
      } else if (dense) {
        for_rows([=](T* to, auto* from) { convert_run<Source>(to, from, sizeof(Source), count); });
      } else {
        for_rows([&](T* to, auto* from) { convert_range<Source>(to, feed, from, 0, count); });
      }
      done = {rows.begin * count, rows.end * count};
    }
    if (!must_be_finite || feed.kind != 'f') return;
    const Index bad = done.begin + find_non_finite(result + done.begin, done.end - done.begin);
    if (bad < done.end) report_fault(call, tag, bad / count, result[bad]);
  }
};

template <class T>
struct CheckFinite : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size elements = size(parameters, "elements");
  const Index tag = integer(parameters, "tag");

  void run(const Call& call) const override {
    const T* x = operand<T>(call, 0);
    const auto [begin, end] = thread_range(resolve(elements, call), call.thread);
    const Index bad = begin + find_non_finite(x + begin, end - begin);
    if (bad < end) report_fault(call, tag, bad / elements.factor, x[bad]);
  }
};

// Copies a result to the caller. Rows go to their position in the run.
template <class T>
struct Output : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Index output = integer(parameters, "output");
  const Size elements = size(parameters, "elements");
  const bool per_row = integer(parameters, "per_row");

  void run(const Call& call) const override {
    const Index row = (per_row ? call.batch->start : 0) + call.first;
    const auto [begin, end] = thread_range(resolve(elements, call), call.thread);
    std::byte* to = call.batch->outputs[output] + (row * elements.factor + begin) * sizeof(T);
    const void* from = operand<T>(call, 0) + begin;
    if (from != to) __builtin_memcpy(to, from, (end - begin) * sizeof(T));  // else it is zero-copy
  }
};

// Adds a result to the caller's running totals, which are float64.
template <class T>
struct Accumulate : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Index output = integer(parameters, "output");
  const Index offset = integer(parameters, "offset");
  const Index elements = integer(parameters, "elements");

  void run(const Call& call) const override {
    double* totals = reinterpret_cast<double*>(call.batch->outputs[output]) + offset;
    const auto [begin, end] = thread_range(elements, call.thread);
    for (Index i = begin; i < end; ++i) totals[i] += operand<T>(call, 0)[i];
  }
};

template <class T>
struct CountRows : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;

  void run(const Call& call) const override {
    if (call.thread.index == 0) *operand<T>(call, 0) = resolve({1, Unit::rows}, call);
  }
};

}  // namespace

PYNET_KERNEL(gather, make_for_all_types<Gather>)
PYNET_KERNEL(check_finite, make_for_floats<CheckFinite>)
PYNET_KERNEL(output, make_for_all_types<Output>)
PYNET_KERNEL(accumulate, make_for_all_types<Accumulate>)
PYNET_KERNEL(count_rows, make_for_all_types<CountRows>)

}  // namespace pynet::PYNET_ISA
