// Kernels at the edge of a program: they read and write the caller's arrays, which have no slack.
#include "kernels/fold.h"
#include "kernels/scalar_math.h"
#include "kernels/strided.h"

namespace pynet::PYNET_ISA {
namespace {

// The position of the first infinity or NaN, or `count`.
template <class T>
Index find_non_finite(const T* x, Index count) {
  if constexpr (std::is_integral_v<T>) return count;
  using Mask = decltype(Vector<T>{} < Vector<T>{});
  Mask bits{};  // x - x has no bit set unless it is NaN
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>)
    bits |= reinterpret_cast<Mask>(load(x + i) - load(x + i));
  if (fold_lanes(bits, [](Mask a, Mask b) { return a | b; })[0] != 0) i = 0;
  while (i < count && x[i] - x[i] == 0) ++i;
  return i;
}

struct Boolean {
  std::uint8_t byte;
};
struct Half {
  std::uint16_t bits;
};

template <class Number>
PYNET_INLINE Number value_of(Number number) {
  return number;
}
PYNET_INLINE int value_of(Boolean boolean) { return boolean.byte != 0; }
PYNET_INLINE float value_of(Half half) {
  const int exponent = half.bits >> 10 & 31, fraction = half.bits & 1023;
  const float magnitude = exponent == 31  ? (fraction ? __builtin_nanf("") : kInfinity)
                          : exponent == 0 ? fraction * 0x1p-24f
                                          : (1024 + fraction) * 0x1p-25f * (1 << exponent);
  return half.bits >> 15 ? -magnitude : magnitude;
}

// Calls visit(a value of the feed's element type).
template <class Visit>
void with_type_of(const Feed& feed, Visit visit) {
  const int bytes = feed.item_bytes;
  if (feed.kind == 'b') return visit(Boolean{});
  if (feed.kind == 'f')
    return bytes == 4 ? visit(float{}) : bytes == 8 ? visit(double{}) : visit(Half{});
  if (bytes == 1) return feed.kind == 'i' ? visit(std::int8_t{}) : visit(std::uint8_t{});
  if (bytes == 2) return feed.kind == 'i' ? visit(std::int16_t{}) : visit(std::uint16_t{});
  if (bytes == 4) return feed.kind == 'i' ? visit(std::int32_t{}) : visit(std::uint32_t{});
  return feed.kind == 'i' ? visit(std::int64_t{}) : visit(std::uint64_t{});
}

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
  // Shuffled rows are each a cache miss, so ask for about 4 KB of them ahead of time.
  const Index rows_ahead = max(1, min(32, 1024 / max(width, 1)));

  void run(const Call& call) const override {
    const Feed& feed = call.batch->feeds[feed_number];
    with_type_of(feed, [&]<class Source>(Source) { gather<Source>(call, feed); });
  }

  template <class Source>
  static PYNET_INLINE T convert(const std::byte* from) {
    Source element;
    __builtin_memcpy(&element, from, sizeof element);  // the array may be unaligned
    if constexpr (std::is_integral_v<T>) return to_integer(value_of(element));
    return static_cast<T>(value_of(element));
  }

  template <class Source>
  static PYNET_INLINE void convert_run(T* __restrict to, const std::byte* from, Index step,
                                       Index count) {
    if (step == sizeof(Source) && count >= 8) {
      for (Index i = 0; i < count; ++i) to[i] = convert<Source>(from + i * sizeof(Source));
    } else {
      for (Index i = 0; i < count; ++i) to[i] = convert<Source>(from + i * step);
    }
  }

  // Converts elements [first, first + count) of a row, or of a feed that has no rows.
  template <class Source>
  static PYNET_INLINE void convert_range(T* to, const Feed& feed, const std::byte* from,
                                         Index first, Index count) {
    const Strided layout{feed.dimensions, feed.shape, feed.steps};
    layout.for_runs(first, count, [&](Index done, Index at, Index length) {
      convert_run<Source>(to + done, from + at, layout.inner_step(), length);
    });
  }

  template <class Source>
  void gather(const Call& call, const Feed& feed) const {
    const Batch& batch = *call.batch;
    const Index start = (per_row ? batch.start : 0) + call.first, count = width;
    const bool consecutive =
        !batch.order && feed.dimensions == 1 && feed.row_step == count * feed.steps[0];
    T* const result = operand<T>(call, 0);
    Range done;
    if (!per_row || consecutive) {
      done = share_of(resolve(elements, call), call.share);
      convert_range<Source>(result + done.begin, feed, feed.data, start * count + done.begin,
                            done.end - done.begin);
    } else {
      const Range rows = share_of(resolve({1, elements.unit}, call), call.share);
      const Index *order = batch.order, row_step = feed.row_step, stop = batch.stop;
      const bool dense = feed.dimensions == 1 && feed.steps[0] == sizeof(Source);
      const Index early_bytes = dense ? min(count * sizeof(Source), 4096) : 1;
      for (Index row = rows.begin, position = start + row; row < rows.end; ++row, ++position) {
        if (order && position + rows_ahead < stop) {
          const std::byte* later = feed.data + order[position + rows_ahead] * row_step;
          for (Index i = 0; i < early_bytes; i += 64) __builtin_prefetch(later + i);
        }
        const std::byte* from = feed.data + (order ? order[position] : position) * row_step;
        convert_range<Source>(result + row * count, feed, from, 0, count);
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
    const auto [begin, end] = share_of(resolve(elements, call), call.share);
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
    const auto [begin, end] = share_of(resolve(elements, call), call.share);
    std::byte* to = call.batch->outputs[output] + (row * elements.factor + begin) * sizeof(T);
    __builtin_memcpy(to, operand<T>(call, 0) + begin, (end - begin) * sizeof(T));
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
    const auto [begin, end] = share_of(elements, call.share);
    for (Index i = begin; i < end; ++i) totals[i] += operand<T>(call, 0)[i];
  }
};

template <class T>
struct CountRows : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;

  void run(const Call& call) const override {
    if (call.share.index == 0) *operand<T>(call, 0) = resolve({1, Unit::rows}, call);
  }
};

}  // namespace

PYNET_KERNEL(gather, make_for_all_types<Gather>)
PYNET_KERNEL(check_finite, make_for_floats<CheckFinite>)
PYNET_KERNEL(output, make_for_all_types<Output>)
PYNET_KERNEL(accumulate, make_for_all_types<Accumulate>)
PYNET_KERNEL(count_rows, make_for_all_types<CountRows>)

}  // namespace pynet::PYNET_ISA
