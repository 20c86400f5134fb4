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

}  // namespace doppio
