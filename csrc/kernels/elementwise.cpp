// An interpreter for chains of elementwise operations, over blocks that fit the level-1 cache.
//
// Its slots are the call's operands, then temporaries of one block each. Operands that are
// broadcast, sliced or transposed are first copied into a temporary.
#include "kernels/feeds.h"
#include "kernels/formulas.h"
#include "kernels/opcodes.h"
#include "kernels/strided.h"
#include "simd/math.h"

namespace pynet::PYNET_ISA {
namespace {

constexpr Index kBlocksInCache = 32;
constexpr int kSideBySide = 4;

#define PYNET_ONE(name, formula) +1
constexpr Index kVectorOpcodes =
    PYNET_OPCODES_OF_ALL_TYPES(PYNET_ONE) PYNET_OPCODES_OF_FLOATS(PYNET_ONE);

using In = const void*;
using Routine = void (*)(void* result, In a, In b, In c, In d, In e, Index count);

template <class T, class Formula>
void on_vectors(void* to, In a, In b, In c, In d, In e, Index count) {
  const auto at = [&](Index i) {
    const auto read = [&](In from) { return load(static_cast<const T*>(from) + i); };
    return Formula::of(read(a), read(b), read(c), read(d), read(e));
  };
  T* result = static_cast<T*>(to);
  Index i = 0;
  // Independent chains side by side hide the latency of a long formula.
  for (; i + kSideBySide * kLanes<T> <= count; i += kSideBySide * kLanes<T>) {
    Vector<T> values[kSideBySide];
    PYNET_UNROLL for (int v = 0; v < kSideBySide; ++v) values[v] = at(i + v * kLanes<T>);
    PYNET_UNROLL for (int v = 0; v < kSideBySide; ++v) store(result + i + v * kLanes<T>, values[v]);
  }
#pragma GCC unroll 1
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(result + i, at(i));
  if (i < count) store(result + i, at(i), count - i);
}

template <class T, class Formula>
void on_scalars(void* to, In first, In second, In, In, In, Index count) {
  const T *a = static_cast<const T*>(first), *b = static_cast<const T*>(second);
  auto* result = static_cast<decltype(Formula::of(T{}, T{}, T{}, T{}, T{}))*>(to);
  for (Index i = 0; i < count; ++i) result[i] = Formula::of(a[i], b[i], T{}, T{}, T{});
}

#define PYNET_FORMULA(name, formula)                                             \
  struct Formula_##name {                                                        \
    template <class V>                                                           \
    static PYNET_INLINE auto of(V a, [[maybe_unused]] V b, [[maybe_unused]] V c, \
                                [[maybe_unused]] V d, [[maybe_unused]] V e) {    \
      return formula;                                                            \
    }                                                                            \
  };
PYNET_OPCODES(PYNET_FORMULA)

template <class T>
Routine find_routine(Index opcode) {
  using Float = std::conditional_t<std::is_integral_v<T>, double, T>;
#define PYNET_VECTOR_ROUTINE(name, formula) on_vectors<T, Formula_##name>,
#define PYNET_FLOAT_ROUTINE(name, formula) on_vectors<Float, Formula_##name>,
#define PYNET_SCALAR_ROUTINE(name, formula) on_scalars<T, Formula_##name>,
  static constexpr Routine routines[] = {PYNET_OPCODES_OF_ALL_TYPES(PYNET_VECTOR_ROUTINE)
                                             PYNET_OPCODES_OF_FLOATS(PYNET_FLOAT_ROUTINE)
                                                 PYNET_SCALAR_OPCODES(PYNET_SCALAR_ROUTINE)};
  return routines[opcode];
}

// Copies elements [first, first + count) of a view into a temporary, which has slack to spill into.
template <class T>
void expand(const View& view, const std::byte* source, std::byte* temporary, Index first,
            Index count) {
  const T* from = reinterpret_cast<const T*>(source) + view.offset;
  T* to = reinterpret_cast<T*>(temporary);
  const Index stride = view.inner_stride();
  if (stride == 0) {
    view.for_runs(first, count, [&](Index done, Index at, Index length) {
      const Vector<T> value = splat(from[at]);
      for (Index i = 0; i < length; i += kLanes<T>) store(to + done + i, value);
    });
  } else if (stride == 1) {
    view.for_runs(first, count, [&](Index done, Index at, Index length) {
      for (Index i = 0; i < length; i += kLanes<T>) store(to + done + i, load(from + at + i));
    });
  } else {
    view.for_runs(first, count, [&](Index done, Index at, Index length) {
      for (Index i = 0; i < length; ++i) to[done + i] = from[at + i * stride];
    });
  }
}

struct Elementwise : ConfiguredKernel {
  struct Operation {
    Routine routine;
    bool on_vectors;
    Index result, a, b, c, d, e;
  };

  const Size elements = size(parameters, "elements");
  const Index block = integer(parameters, "block");
  const Index temporaries = integer(parameters, "temporaries");
  const Index lanes = kVectorBytes / integer(parameters, "item_bytes");
  // For each operand, its stride in bytes from one element to the next; 0 if it is broadcast.
  const Table operand_strides = table(parameters, "operand_strides");
  const Index results = integer(parameters, "results");    // the last of the operands
  const Table variables = table(parameters, "variables");  // the results that are float variables
  // Each is (operand, slot, item bytes, view). The first kind is the same in every block.
  const Table loads_once = table(parameters, "loads_once");
  const Table loads = table(parameters, "loads");
  const Table code = table(parameters, "code");  // of (opcode, type, result, a, b, c, d, e)
  const Index operation_count = code.size / 8;
  Operation* const operations = new Operation[operation_count];
  const Index temporary_bytes =
      (divide_up(block * integer(parameters, "item_bytes"), kSlack) + 1) * kSlack;

  explicit Elementwise(const Parameters& given) : ConfiguredKernel(given) {
    for (Index i = 0; i < operation_count; ++i) {
      const Index* fields = code.data + 8 * i;
      const auto type = static_cast<Type>(fields[1]);
      const auto find = type == Type::float32   ? find_routine<float>
                        : type == Type::float64 ? find_routine<double>
                                                : find_routine<Index>;
      operations[i] = {find(fields[0]), fields[0] < kVectorOpcodes,
                       fields[2],       fields[3],
                       fields[4],       fields[5],
                       fields[6],       fields[7]};
    }
    scratch_bytes =
        temporaries * temporary_bytes + (operand_strides.size + temporaries) * sizeof(void*);
  }
  ~Elementwise() override { delete[] operations; }

  static PYNET_INLINE void run_loads(Table list, std::byte* const* slots, Index first,
                                     Index count) {
    for (const Index* cursor = list.data; cursor != list.data + list.size;) {
      const std::byte* source = slots[cursor[0]];
      std::byte* temporary = slots[cursor[1]];
      const auto copy_view = cursor[2] == 4 ? expand<std::int32_t> : expand<Index>;
      cursor += 3;
      copy_view(View(cursor), source, temporary, first, count);
    }
  }

  // Prefetches the next block of a result for writing. Taking over its cache lines from the cores
  // that have read them, as with weights, then overlaps the arithmetic.
  PYNET_INLINE void prefetch_next_block(std::byte* const* slots, Index result) const {
    const Index bytes = operand_strides.data[result] * block;
    for (Index i = 0; i < bytes; i += kSlack) __builtin_prefetch(slots[result] + bytes + i, 1);
  }

  void run(const Call& call) const override {
    const Index total = resolve(elements, call);
    const Range blocks =
        thread_range(total <= block ? total > 0 : divide_up(total, block), call.thread);
    if (blocks.begin == blocks.end) return;
    auto** slots = reinterpret_cast<std::byte**>(call.scratch + temporaries * temporary_bytes);
    for (Index i = 0; i < temporaries; ++i)
      slots[operand_strides.size + i] = call.scratch + i * temporary_bytes;
    for (Index first = blocks.begin * block; first < blocks.end * block; first += block) {
      const Index count = min(block, total - first);
      for (Index i = 0; i < operand_strides.size; ++i)
        slots[i] = call.operands[i] + first * operand_strides.data[i];
      if (first == blocks.begin * block) run_loads(loads_once, slots, 0, count);
      run_loads(loads, slots, first, count);
      // A masked store defeats store forwarding, so whole vectors go wherever slack follows.
      const Index whole = first + count == total ? (count + lanes - 1) & -lanes : count;
      const Index first_with_slack = call.is_last ? 0 : operand_strides.size;
      Index to_prefetch = total > kBlocksInCache * block && first + block < total ? results : 0;
      for (const Operation* operation = operations; operation != operations + operation_count;
           ++operation) {
        if (to_prefetch > 0) prefetch_next_block(slots, operand_strides.size - to_prefetch--);
        operation->routine(
            slots[operation->result], slots[operation->a], slots[operation->b], slots[operation->c],
            slots[operation->d], slots[operation->e],
            operation->on_vectors && operation->result >= first_with_slack ? whole : count);
      }
      if (call.batch->verifies && !are_finite(slots, count)) note_non_finite(*call.batch->faults);
    }
  }

  bool are_finite(std::byte* const* slots, Index count) const {
    for (const Index* slot = variables.data; slot != variables.data + variables.size; ++slot) {
      const Index bad = operand_strides.data[*slot] == sizeof(float)
                            ? find_non_finite(reinterpret_cast<float*>(slots[*slot]), count)
                            : find_non_finite(reinterpret_cast<double*>(slots[*slot]), count);
      if (bad < count) return false;
    }
    return true;
  }
};

}  // namespace

PYNET_KERNEL(elementwise, make_untyped<Elementwise>)

}  // namespace pynet::PYNET_ISA
