#pragma once

#include <cstdint>
#include <string>

#include "doppio/profiler.h"

namespace doppio::tools {

// The time per step and per type, as means over `runs`: as tables, and as two members of a JSON
// object, each after a comma.
std::string ProfileTables(const Profiler& profiler, int64_t runs);
std::string ProfileJson(const Profiler& profiler, int64_t runs);

}  // namespace doppio::tools
