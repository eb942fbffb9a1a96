#include "runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "runtime/fence.h"
#include "runtime/threads.h"

namespace pynet {
namespace {

// Calls visit(begin, end) for pieces of [0, bytes), on a thread for each megabyte.
template <class Visit>
void for_pieces(Index bytes, int max_threads, Visit visit) {
  const auto threads = static_cast<int>(std::min<Index>(bytes >> 20, max_threads));
  if (threads <= 1) return visit(0, bytes);
  run_team(threads, [&](int index, int size) {
    const Index piece = (bytes / size / kSlack + 1) * kSlack;
    visit(std::min(index * piece, bytes), std::min((index + 1) * piece, bytes));
  });
}

// Infinity and NaN are the floats with every exponent bit set. Testing bits lets this vectorize.
template <class Bits>
bool are_finite(const std::byte* begin, const std::byte* end, Bits exponent) {
  Bits found = 0;
  for (auto* value = reinterpret_cast<const Bits*>(begin);
       value != reinterpret_cast<const Bits*>(end); ++value) {
    found |= (*value & exponent) + (exponent & -exponent);  // carries into the sign bit
  }
  return found >> (8 * sizeof(Bits) - 1) == 0;
}

}  // namespace

OutOfMemory::OutOfMemory(double bytes)
    : std::runtime_error("cannot allocate " + std::to_string(std::uint64_t(bytes / (1 << 20))) +
                         " MiB") {}

Memory::Memory(Index bytes, Index idle) : bytes_(bytes) {
  constexpr Index kHugePage = 2 << 20;
  // Huge pages spare large arrays most TLB misses and make their cache placement even. But a fresh
  // one can take milliseconds to get.
  const bool huge = bytes - idle >= kHugePage / 4;
  const Index alignment = huge ? kHugePage : kSlack;
  const auto padded = (static_cast<std::size_t>(bytes) + kSlack + alignment - 1) & -alignment;
  if (bytes >= 0) block_.reset(std::calloc(padded + alignment, 1));
  if (!block_) throw OutOfMemory(static_cast<double>(bytes));
  auto* const start = static_cast<std::byte*>(block_.get());
  data_ = start + (-reinterpret_cast<std::uintptr_t>(start) & (alignment - 1));
  fence(start, data_);
  fence(data_ + bytes + kSlack, start + padded + alignment);
#ifdef MADV_HUGEPAGE
  if (huge) madvise(data_, padded, MADV_HUGEPAGE);
#endif
}

void Storage::copy_from(const Storage& other, int max_threads) {
  if (other.bytes() != bytes()) throw std::invalid_argument("the storages differ in size");
  for_pieces(bytes(), max_threads, [&](Index begin, Index end) {
    std::memmove(data() + begin, other.data() + begin, end - begin);
  });
  ++version;
}

bool Storage::all_finite(int item_bytes, int max_threads) const {
  if (finite_version == version) return true;
  std::atomic<bool> finite{true};
  for_pieces(bytes() - bytes() % (item_bytes == 4 ? 4 : 8), max_threads,
             [&](Index begin, Index end) {
               const std::byte *first = data() + begin, *last = data() + end;
               const bool fine = item_bytes == 4
                                     ? are_finite<std::uint32_t>(first, last, 0x7f800000)
                                     : are_finite<std::uint64_t>(first, last, 0x7ff0000000000000);
               if (!fine) finite = false;
             });
  return finite;
}

}  // namespace pynet
