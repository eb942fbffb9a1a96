// The bit mixer behind shuffling and random numbers.
#pragma once

#include <cstdint>

namespace pynet {

// The n-th output of SplitMix64 (Steele, Lea and Flood, 2014). Static, so that each instruction
// set keeps its own copy.
static inline std::uint64_t split_mix(std::uint64_t seed, std::uint64_t n) {
  std::uint64_t bits = seed + (n + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace pynet
