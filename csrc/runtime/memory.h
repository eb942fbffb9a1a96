// Aligned memory, for variables and for a program's intermediate values.
#pragma once

#include <atomic>
#include <cstdlib>
#include <memory>
#include <stdexcept>

#include "runtime/kernel.h"

namespace pynet {

struct OutOfMemory : std::runtime_error {
  explicit OutOfMemory(double bytes);
};

// Zeroed bytes with slack after them. The system supplies pages only as they are touched.
class Memory {
 public:
  Memory() = default;
  // `idle` of the bytes may never be touched, or only by other threads.
  explicit Memory(Index bytes, Index idle = 0);

  std::byte* data() const { return data_; }
  Index bytes() const { return bytes_; }

 private:
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };
  std::unique_ptr<void, Free> block_;
  std::byte* data_ = nullptr;
  Index bytes_ = 0;
};

// The value of a variable or constant. What programs derive from it is kept until `version` moves.
struct Storage : Memory {
  using Memory::Memory;

  // Throws std::invalid_argument if the sizes differ.
  void copy_from(const Storage& other, int max_threads);
  bool all_finite(int item_bytes, int max_threads) const;

  std::atomic<std::uint64_t> version{0};
  std::atomic<std::uint64_t> finite_version{~0ull};  // one at which an update found it finite
  std::shared_ptr<void> mirror;  // its copy on a GPU, if a program there has needed one
};

}  // namespace pynet
