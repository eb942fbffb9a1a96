#include "runtime/memory.h"

#include <sys/mman.h>

#include <string>

namespace pynet {

OutOfMemory::OutOfMemory(double bytes)
    : std::runtime_error("cannot allocate " + std::to_string(std::uint64_t(bytes / (1 << 20))) +
                         " MiB") {}

Memory::Memory(Index bytes) : bytes_(bytes) {
  constexpr Index kHugePage = 2 << 20;
  // Huge pages spare large arrays most TLB misses and make their cache placement even.
  const bool huge = bytes >= kHugePage / 4;
  const Index alignment = huge ? kHugePage : kSlack;
  const auto padded = (static_cast<std::size_t>(bytes) + kSlack + alignment - 1) & -alignment;
  if (bytes >= 0) block_.reset(std::calloc(padded + alignment, 1));
  if (!block_) throw OutOfMemory(static_cast<double>(bytes));
  data_ = static_cast<std::byte*>(block_.get());
  data_ += -reinterpret_cast<std::uintptr_t>(data_) & (alignment - 1);
#ifdef MADV_HUGEPAGE
  if (huge) madvise(data_, padded, MADV_HUGEPAGE);
#endif
}

}  // namespace pynet
