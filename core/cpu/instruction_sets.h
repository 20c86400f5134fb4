#pragma once

#include <cstdint>
#include <vector>

#include "core/cpu/processor.h"

namespace doppio::cpu {

// One of SimdTargets().
struct Target {
  const char* name;
  Isa isa;
  int64_t highway_bit;
  int64_t vector_bytes, vector_registers;
};

// The targets that kernels are built for and that this processor has, best first. Call it before
// any of Highway's targets is disabled.
std::vector<Target> UsableTargets();

}  // namespace doppio::cpu
