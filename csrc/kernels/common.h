// What every kernel uses. Kernels call nothing inline from outside their instruction set's
// namespace, the standard library included: see runtime/kernel.h.
#pragma once

#include "kernels/formulas.h"
#include "runtime/kernel.h"
#include "simd/vector.h"

namespace pynet::PYNET_ISA {

PYNET_INLINE Index min(Index a, Index b) { return b < a ? b : a; }
PYNET_INLINE Index max(Index a, Index b) { return a < b ? b : a; }

PYNET_INLINE Index resolve(Size size, const Call& call) {
  return size.factor * call.units[static_cast<int>(size.unit)];
}

template <class T>
PYNET_INLINE T* operand(const Call& call, Index number) {
  return reinterpret_cast<T*>(call.operands[number]);
}

// Reports a bad value in a row of the call's slice.
inline void report_fault(const Call& call, Index tag, Index row, double value) {
  report(*call.batch->faults, tag, call.batch->start + call.first + row, value);
}

struct Range {
  Index begin;
  Index end;
};

inline constexpr ThreadIndex kSingleThread{0, 1};

// The range of [0, total) that one thread computes.
PYNET_INLINE Range thread_range(Index total, ThreadIndex thread) {
  if (thread.count == 1) return {0, total};
  return {total * thread.index / thread.count, total * (thread.index + 1) / thread.count};
}

// Calls visit(row, range) for the thread's range of a grid of `rows` × `length` items.
template <class Visit>
PYNET_INLINE void for_thread_range_2d(Index rows, Index length, ThreadIndex thread, Visit visit) {
  const auto [begin, end] = thread_range(rows * length, thread);
  if (begin == end) return;
  for (Index row = begin == 0 ? 0 : begin / length; row * length < end; ++row) {
    visit(row, Range{max(begin - row * length, 0), min(end - row * length, length)});
  }
}

// Calls visit(std::integral_constant<int, count>), for a count in 1..Most.
template <int Most, class Visit>
PYNET_INLINE void with_constant(Index count, Visit visit) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, visit);
  }
  visit(std::integral_constant<int, Most>{});
}

// Both buffers must have slack.
template <class T>
PYNET_INLINE void copy(T* to, const T* from, Index count) {
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(to + i, load(from + i));
  if (i < count) store(to + i, load(from + i), count - i);
}

template <class T>
PYNET_INLINE void fill(T* to, T value, Index count) {
  for (Index i = 0; i < count; i += kLanes<T>) store(to + i, splat(value), count - i);
}

// A kernel whose member initializers can read its parameters.
struct ConfiguredKernel : Kernel {
  explicit ConfiguredKernel(const Parameters& given) : parameters(given) {}
  const Parameters& parameters;
};

template <class Family>
Kernel* make_for_float32(Type type, const Parameters& parameters) {
  return type == Type::float32 ? new Family(parameters) : nullptr;
}

template <template <class> class Family>
Kernel* make_for_floats(Type type, const Parameters& parameters) {
  if (type == Type::float32) return new Family<float>(parameters);
  return type == Type::float64 ? new Family<double>(parameters) : nullptr;
}

template <template <class> class Family>
Kernel* make_for_all_types(Type type, const Parameters& parameters) {
  if (type == Type::int64) return new Family<Index>(parameters);
  return make_for_floats<Family>(type, parameters);
}

// For a kernel whose parameters give its types.
template <class Family>
Kernel* make_untyped(Type, const Parameters& parameters) {
  return new Family(parameters);
}

// Defines and registers the kernel `name`. Start a line of a .cpp file with it: that is where
// cmake/kernel_list.cmake looks.
#define PYNET_KERNEL(name, ...)                                  \
  Kernel* make_##name(Type type, const Parameters& parameters) { \
    return __VA_ARGS__(type, parameters);                        \
  }

}  // namespace pynet::PYNET_ISA
