// The contract between the runtime and the kernels.
//
// Kernels are compiled once per instruction set, so this header defines no functions: the linker
// could keep an AVX-512 copy of an inline one and crash older processors.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define PYNET_INLINE __host__ __device__ inline
#else
#define PYNET_INLINE inline __attribute__((always_inline))
#endif

namespace pynet {

using Index = std::int64_t;

// Every buffer is aligned to this many bytes and followed by as many. Kernels may read a whole
// vector past the last element; they write there only in a loop's last slice.
inline constexpr Index kSlack = 64;
inline constexpr int kMaxDimensions = 16;

// The types that buffers hold. Booleans are float32 and every integer is int64.
enum class Type { float32, float64, int64 };

// What a size is a multiple of: nothing, the units in a call's slice of its loop, the rows in the
// batch, or the partial sums that those rows are divided among.
enum class Unit { one, slice, rows, parts };

struct Size {
  Index factor;
  Unit unit;
};

struct Table {
  const Index* data;
  Index size;
};

// A kernel's named parameters, as the compiler worked them out.
struct Parameters;
Index integer(const Parameters& parameters, const char* name);
Size size(const Parameters& parameters, const char* name);
Table table(const Parameters& parameters, const char* name);  // lives as long as the kernel

// A caller's array, in whatever type and layout it came.
struct Feed {
  const std::byte* data;
  char kind;  // NumPy's: b, i, u or f
  int item_bytes;
  Index row_stride;  // strides are in bytes
  int dimensions;    // of one row, with contiguous ones merged; at least 1
  Index shape[kMaxDimensions];
  Index strides[kMaxDimensions];

  // For a matrix in compressed sparse rows, whose `data` holds that many entries. Otherwise null.
  const std::byte* starts = nullptr;
  const std::byte* columns = nullptr;
  int index_bytes = 0;
  Index stored = 0;
};

// Collects the bad values that kernels find in data. The step then ends before any update.
class Faults;
void report(Faults& faults, Index tag, Index position, double value);

// Says that a variable has become NaN or infinite. That ends nothing: see `Batch::verifies`.
void note_non_finite(Faults& faults);

// Tags that the compiler doesn't hand out.
inline constexpr Index kOutOfMemory = -1;  // the value is the size
inline constexpr Index kInterrupted = -2;

// The rows that a step works on: order[start], order[start + 1], ...
struct Batch {
  const Feed* feeds;
  std::byte* const* outputs;
  const Index* order;  // null if the rows are not shuffled
  Index start;
  Index stop;  // where the last batch of the run ends
  Faults* faults;
  // In a run's last step, updates look at their results while those are in cache. That spares the
  // caller a pass over all the variables.
  bool verifies = false;
};

// A thread's index among the `count` threads that split the output of one kernel call.
struct ThreadIndex {
  int index;
  int count;
};

class Memory;

struct Call {
  std::byte* const* operands;  // inputs, then outputs, moved to the start of the slice
  Index first;                 // the slice's first unit
  Index units[4];              // the value of each Unit
  ThreadIndex thread;
  bool accumulate;  // add to the output, which holds the sum of earlier rows
  bool is_last;     // the slice ends its loop, so only slack follows its outputs
  std::byte* scratch;
  Memory* spare;  // see `reserve`
  const Batch* batch;
};

// Returns scratch memory whose size depends on the data, or null after reporting a fault.
std::byte* reserve(const Call& call, Index bytes);

// One instruction of a program. Its output has the same bits however threads split the work.
class Kernel {
 public:
  Kernel();
  virtual ~Kernel();
  virtual void run(const Call& call) const = 0;

  Index scratch_bytes;
};

// Returns null if no kernel has that name and type.
using KernelFactory = Kernel*(const char* name, Type type, const Parameters& parameters);

}  // namespace pynet
