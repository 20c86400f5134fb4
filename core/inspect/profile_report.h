#pragma once

#include <cstdint>
#include <string>

#include "core/inspect/json.h"
#include "doppio/profiler.h"

namespace doppio {

// The time per step and per type, as means over `runs`: as tables, and as a JSON object.
DOPPIO_API std::string ProfileTables(const Profiler& profiler, int64_t runs);
DOPPIO_API formatting::Json ProfileJson(const Profiler& profiler, int64_t runs);

}  // namespace doppio
