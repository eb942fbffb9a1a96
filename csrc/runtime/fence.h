// Shows AddressSanitizer where buffers end inside one allocation. Other builds have no fences.
#pragma once

#include "runtime/kernel.h"

#ifdef PYNET_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

namespace pynet {

#ifdef PYNET_SANITIZE
inline constexpr Index kFenceBytes = 64 * kSlack;

// Makes any access to [begin, end) an error.
inline void fence(std::byte* begin, std::byte* end) {
  __asan_poison_memory_region(begin, end - begin);
}
#else
inline constexpr Index kFenceBytes = 0;

inline void fence(std::byte*, std::byte*) {}
#endif

}  // namespace pynet
