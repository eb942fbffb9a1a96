// The bit mixer behind shuffling and random numbers.
#pragma once

#include "runtime/kernel.h"

namespace pynet {

// The n-th output of SplitMix64 (Steele, Lea and Flood, 2014). Static, so that each instruction
// set keeps its own copy.
static PYNET_INLINE std::uint64_t split_mix(std::uint64_t seed, std::uint64_t n) {
  std::uint64_t bits = seed + (n + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// The key of a random draw, from its generator's (seed, step) and its stream.
static PYNET_INLINE std::uint64_t key_of_draw(const Index* state, Index stream) {
  return split_mix(split_mix(split_mix(state[0], 0), state[1]), stream);
}

// MurmurHash3's finalizer (Appleby), in which every input bit reaches every output bit.
template <class Bits>
static PYNET_INLINE Bits murmur_mix(Bits bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return bits ^ bits >> 16;
}

// 24 random bits for a position, or a vector of them. Each half of the key enters its own round, so
// two keys never share a sequence.
template <class Bits>
static PYNET_INLINE Bits random_bits(std::uint64_t key, Bits positions) {
  const auto low = static_cast<std::uint32_t>(key), high = static_cast<std::uint32_t>(key >> 32);
  return murmur_mix(murmur_mix(positions + low) ^ high) >> 8;
}

}  // namespace pynet
