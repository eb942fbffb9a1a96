// Reads the caller's arrays, dense or sparse, whatever the type of their elements.
#pragma once

#include "kernels/fold.h"
#include "kernels/formulas.h"

namespace pynet::PYNET_ISA {

// The position of the first infinity or NaN, or `count`.
template <class T>
Index find_non_finite(const T* x, Index count) {
  if constexpr (std::is_integral_v<T>) return count;
  const T sum = fold_contiguous<Add>(x, count);
  Index i = sum - sum == 0 ? count : 0;  // a finite sum has only finite terms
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

template <class T, class Source>
PYNET_INLINE T convert(const std::byte* from) {
  Source element;
  __builtin_memcpy(&element, from, sizeof element);  // the array may be unaligned
  if constexpr (std::is_integral_v<T>) return to_integer(value_of(element));
  return static_cast<T>(value_of(element));
}

template <class Source, class T>
PYNET_INLINE void convert_run(T* __restrict to, const std::byte* from, Index stride, Index count) {
  if (stride == sizeof(Source) && count >= 8) {
    for (Index i = 0; i < count; ++i) to[i] = convert<T, Source>(from + i * sizeof(Source));
  } else {
    for (Index i = 0; i < count; ++i) to[i] = convert<T, Source>(from + i * stride);
  }
}

// The rows of a sparse feed that a call works on.
template <class T>
class SparseRows {
 public:
  static constexpr Index kRun = 128;

  SparseRows(const Call& call, Index feed, Index tag)
      : call_(call), feed_(call.batch->feeds[feed]), tag_(tag) {}

  // Where a row's entries are stored. A row that points outside the arrays has none.
  Range entries(Index row) const {
    const Index position = call_.batch->start + call_.first + row;
    const Index number = call_.batch->order ? call_.batch->order[position] : position;
    Index ends[2];
    read_indices(ends, feed_.starts, number, 2);
    if (0 <= ends[0] && ends[0] <= ends[1] && ends[1] <= feed_.stored) return {ends[0], ends[1]};
    report_fault(call_, tag_, row, static_cast<double>(ends[1]));
    return {0, 0};
  }

  // Calls visit(columns, values, count) for runs of a row's entries, all checked.
  template <class Visit>
  PYNET_INLINE void for_runs(Index row, Visit visit) const {
    const Range stored = entries(row);
    for (Index first = stored.begin; first < stored.end; first += kRun) {
      const Index count = min(kRun, stored.end - first);
      Index columns[kRun];
      T values[kRun];
      if (!read(row, first, count, columns, values)) return;
      visit(columns, values, count);
    }
  }

 private:
  void read_indices(Index* to, const std::byte* from, Index first, Index count) const {
    if (feed_.index_bytes == 4) return convert_run<std::int32_t>(to, from + 4 * first, 4, count);
    convert_run<Index>(to, from + 8 * first, 8, count);
  }

  bool read(Index row, Index first, Index count, Index* columns, T* values) const {
    read_indices(columns, feed_.columns, first, count);
    with_type_of(feed_, [&]<class Source>(Source) {
      convert_run<Source>(values, feed_.data + first * sizeof(Source), sizeof(Source), count);
    });
    bool fine = find_non_finite(values, count) == count;
    for (Index i = 0; i < count; ++i) fine &= columns[i] >= 0 && columns[i] < feed_.shape[0];
    if (!fine) report_fault(call_, tag_, row, 0);
    return fine;
  }

  const Call& call_;
  const Feed& feed_;
  Index tag_;
};

}  // namespace pynet::PYNET_ISA
