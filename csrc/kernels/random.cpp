// Random float32 numbers that depend only on (seed, step), a stream and their position in the
// batch. If `shifted`, the state has a third entry: the position of the first number.
#include "kernels/common.h"
#include "runtime/hash.h"
#include "simd/math.h"

namespace pynet::PYNET_ISA {
namespace {

using Bits = Vector<std::uint32_t>;

// In [0, 1).
PYNET_INLINE Floats uniform(std::uint64_t key, Bits positions) {
  const auto bits = reinterpret_cast<Words>(random_bits(key, positions));
  return __builtin_convertvector(bits, Floats) * 0x1p-24f;
}

// Box and Muller's transform. Half a turn gives the sine the same distribution as a whole one.
PYNET_INLINE Floats normal(std::uint64_t key, Bits positions) {
  const Floats radius = square_root(-2 * log(1 - uniform(key, positions)));
  const Floats angle = (uniform(split_mix(key, 0), positions) - 0.5f) * 3.14159265f;
  return radius * angle *
         polynomial(angle * angle, 1.0f, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880,
                    -1.0f / 39916800);
}

struct Random : ConfiguredKernel {
  using ConfiguredKernel::ConfiguredKernel;
  const Size elements = size(parameters, "elements");
  const Index stream = integer(parameters, "stream");
  const bool is_normal = integer(parameters, "normal");
  const bool is_shifted = integer(parameters, "shifted");

  void run(const Call& call) const override {
    const Index* state = operand<Index>(call, 0);
    const std::uint64_t key = key_of_draw(state, stream);
    const Index first = call.first * elements.factor + (is_shifted ? state[2] : 0);
    const auto [begin, end] = thread_range(resolve(elements, call), call.thread);
    for (Index i = begin; i < end; i += kLanes<float>) {
      const auto position = static_cast<std::uint32_t>(first + i);
      const Bits positions = lane_numbers<std::uint32_t>() + position;
      store(operand<float>(call, 1) + i,
            is_normal ? normal(key, positions) : uniform(key, positions), end - i);
    }
  }
};

}  // namespace

PYNET_KERNEL(random, make_for_float32<Random>)

}  // namespace pynet::PYNET_ISA
