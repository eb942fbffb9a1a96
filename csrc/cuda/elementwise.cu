// The elementwise interpreter. A thread takes one element through all the operations.
#include <string.h>

#include <map>

#include "cuda/elementary.h"
#include "cuda/site.h"
#include "kernels/opcodes.h"

namespace pynet::cuda {
namespace {

enum class Opcode {
#define PYNET_NAME(name, formula) name##_,
  PYNET_OPCODES(PYNET_NAME)
};

constexpr int kArguments = 5;
constexpr Index kRegisters = 16;  // further temporaries lie in the GPU's memory

// An array, with one element for each of the result's or one for all; or else a register.
struct Slot {
  std::byte* data;
  Index stride;  // in elements
  const View* view;
  Index register_number;  // or -1
};

struct Operation {
  Opcode opcode;
  Type type;
  Slot result;
  Slot arguments[kArguments];
};

class Element {
 public:
  PYNET_DEVICE explicit Element(Index number) : number_(number) {}

  template <class V>
  PYNET_DEVICE void run(const Operation& operation) {
    const V a = read<V>(operation.arguments[0]), b = read<V>(operation.arguments[1]),
            c = read<V>(operation.arguments[2]), d = read<V>(operation.arguments[3]),
            e = read<V>(operation.arguments[4]);
#define PYNET_CASE(name, formula) \
  case Opcode::name##_:           \
    return write(operation.result, formula);
    switch (operation.opcode) {
      PYNET_OPCODES_OF_ALL_TYPES(PYNET_CASE)
      PYNET_SCALAR_OPCODES(PYNET_CASE)
      default:
        break;
    }
    if constexpr (std::is_floating_point_v<V>) {
      switch (operation.opcode) {
        PYNET_OPCODES_OF_FLOATS(PYNET_CASE)
        default:
          break;
      }
    }
  }

 private:
  template <class V>
  PYNET_DEVICE V read(const Slot& slot) const {
    if (slot.register_number < 0) {
      const Index at = slot.view ? (*slot.view)[number_] : number_ * slot.stride;
      return reinterpret_cast<const V*>(slot.data)[at];
    }
    V value;
    memcpy(&value, registers_ + slot.register_number, sizeof value);
    return value;
  }

  template <class V>
  PYNET_DEVICE void write(const Slot& slot, V value) {
    if (slot.register_number < 0) {
      reinterpret_cast<V*>(slot.data)[number_ * slot.stride] = value;
    } else {
      memcpy(registers_ + slot.register_number, &value, sizeof value);
    }
  }

  Index number_;
  Index registers_[kRegisters];
};

// Finds where each of the program's slots lies: see kernels/elementwise.cpp.
class Slots {
 public:
  explicit Slots(const Site& site) : site_(site) {
    const Table operand_strides = site.table("operand_strides");
    for (Index i = 0; i < operand_strides.size; ++i) {
      slots_[i] = {site.operand<std::byte>(i), operand_strides.data[i] != 0, nullptr, -1};
    }
    for (const Table loads : {site.table("loads_once"), site.table("loads")}) {
      for (const Index* cursor = loads.data; cursor != loads.data + loads.size;) {
        const Index source = cursor[0], slot = cursor[1];
        const View view = View::next(cursor += 3);
        slots_[slot] = {site.operand<std::byte>(source), 0, site.upload<View>({view}), -1};
      }
    }
  }

  // A temporary can hold each type in turn, so in memory every element has room for the widest.
  Slot find(Index slot, Type type) {
    const auto [entry, is_new] = slots_.try_emplace(slot, Slot{nullptr, 0, nullptr, -1});
    Slot& found = entry->second;
    if (is_new && registers_ < kRegisters) {
      found.register_number = registers_++;
    } else if (is_new) {
      found.data = site_.allocate<std::byte>(site_.count("elements") * sizeof(Index));
      found.stride = kSpilled;
    }
    if (found.stride != kSpilled) return found;
    return {found.data, type == Type::float32 ? 2 : 1, nullptr, -1};
  }

 private:
  static constexpr Index kSpilled = -1;
  const Site& site_;
  std::map<Index, Slot> slots_;
  Index registers_ = 0;
};

Type result_type(Opcode opcode, Type type) {
  return opcode == Opcode::to_float32_   ? Type::float32
         : opcode == Opcode::to_float64_ ? Type::float64
         : opcode == Opcode::to_int64_   ? Type::int64
                                         : type;
}

void elementwise(const Site& site) {
  const Table code = site.table("code");  // of (opcode, type, result, arguments...)
  Slots slots(site);
  std::vector<Operation> operations;
  for (const Index* field = code.data; field != code.data + code.size; field += 3 + kArguments) {
    const auto opcode = static_cast<Opcode>(field[0]);
    const auto type = static_cast<Type>(field[1]);
    operations.push_back({opcode, type, slots.find(field[2], result_type(opcode, type)), {}});
    for (int i = 0; i < kArguments; ++i)
      operations.back().arguments[i] = slots.find(field[3 + i], type);
  }
  const Operation *const first = site.upload(operations), *const end = first + operations.size();
  site.for_each(site.count("elements"), [=] PYNET_DEVICE(Index i) {
    Element element(i);
    for (const Operation* operation = first; operation != end; ++operation) {
      operation->type == Type::float32   ? element.run<float>(*operation)
      : operation->type == Type::float64 ? element.run<double>(*operation)
                                         : element.run<Index>(*operation);
    }
  });
}

}  // namespace

PYNET_FOR_MIXED_TYPES(elementwise)

}  // namespace pynet::cuda
