#pragma once

#include <cstdint>

#include "core/cpu/tuning.h"
#include "doppio/detail/range.h"

namespace doppio {

// GrainForBytes for a loop that runs at the speed of a plain copy, which is about three times that
// of most others.
inline int64_t GrainForCopying(int64_t bytes) {
  return cpu::ThisTuning().grain_copy_bytes / (bytes > 0 ? bytes : 1) + 1;
}

// A grain for a loop over elements, such that each part begins on a cache line.
constexpr int64_t Aligned(int64_t grain) { return (grain / 64 + 1) * 64; }

// An aligned grain of about `grain` or less that cuts `count` elements into an even number of equal
// parts. A loop of little more than one grain would otherwise leave nearly all to one thread.
constexpr int64_t EvenGrain(int64_t count, int64_t grain) {
  return count <= grain ? grain : Aligned(count / ((count / grain + 2) / 2 * 2));
}

}  // namespace doppio
