// The order in which every back end sorts.
#pragma once

#include <type_traits>

#include "runtime/kernel.h"

namespace pynet::PYNET_ISA {

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 4, std::int32_t, Index>;

// Turns the bits of a T, or of a vector of them, into an integer that compares as the number does.
// Both zeros are equal, and so are all NaNs, which lie above infinity.
template <class T, class Bits>
PYNET_INLINE Bits sort_key(Bits bits, bool descending) {
  if constexpr (!std::is_integral_v<T>) {
    constexpr SortKey<T> largest = sizeof(T) == 4 ? INT32_MAX : INT64_MAX;
    constexpr SortKey<T> infinity = sizeof(T) == 4 ? 0x7f800000 : 0x7ff0000000000000;
    const Bits size = bits & largest;
    bits = size > infinity ? Bits{} + largest : bits < 0 ? -size : size;
  }
  return descending ? ~bits : bits;
}

}  // namespace pynet::PYNET_ISA
