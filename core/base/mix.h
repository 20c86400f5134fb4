#pragma once

#include <cstdint>

namespace doppio {

// A hash of two numbers, from which streams and random keys are derived. Results for a seed are
// part of Doppio's behaviour, so it must not change.
constexpr uint64_t Mix(uint64_t a, uint64_t b) {
  const auto scramble = [](uint64_t x) {  // SplitMix64's step.
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  };
  return scramble(scramble(a) ^ b);
}

}  // namespace doppio
