#pragma once

#include <cstdint>

#include "doppio/detail/export.h"

namespace doppio {

// How deep nets may lie inside operators, and steps inside a plan.
inline constexpr int kMaxNesting = 24;

// Bounds on the memory of tensors and of operators' buffers, for the whole process. A request past
// either is refused with an Error before anything is allocated.
struct MemoryLimits {
  int64_t tensor_bytes = 0;  // By default 256 GiB.
  int64_t total_bytes = 0;   // By default the memory that the process may use.
};

DOPPIO_API MemoryLimits GetMemoryLimits();
DOPPIO_API void SetMemoryLimits(const MemoryLimits& limits);
// The bytes that count against total_bytes now.
DOPPIO_API int64_t MemoryInUse();

}  // namespace doppio
