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

inline constexpr Share kAlone{0, 1};

// The part of [0, total) that falls to one thread.
PYNET_INLINE Range share_of(Index total, Share share) {
  if (share.count == 1) return {0, total};
  return {total * share.index / share.count, total * (share.index + 1) / share.count};
}

// Calls visit(line, range) for the thread's share of a grid of `lines` × `length` items.
template <class Visit>
PYNET_INLINE void for_share_of_grid(Index lines, Index length, Share share, Visit visit) {
  const auto [begin, end] = share_of(lines * length, share);
  if (begin == end) return;
  for (Index line = begin == 0 ? 0 : begin / length; line * length < end; ++line) {
    visit(line, Range{max(begin - line * length, 0), min(end - line * length, length)});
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
  for (Index i = 0; i < count; i += kLanes<T>) store(to + i, load(from + i), count - i);
}

template <class T>
PYNET_INLINE void fill(T* to, T value, Index count) {
  for (Index i = 0; i < count; i += kLanes<T>) store(to + i, splat(value), count - i);
}

// A kernel with its parameters in reach of its members' initializers.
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

// Defines the factory that kernels/registry.cpp lists under `name`.
#define PYNET_KERNEL(name, ...)                                  \
  Kernel* make_##name(Type type, const Parameters& parameters) { \
    return __VA_ARGS__(type, parameters);                        \
  }

}  // namespace pynet::PYNET_ISA
