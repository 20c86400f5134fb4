#pragma once

#include <cstdint>
#include <string>

#include "cli/report.h"
#include "doppio/profiler.h"

namespace doppio::tools {

// The time per step and per type, as means over `runs`: as tables, and as a JSON object.
std::string ProfileTables(const Profiler& profiler, int64_t runs);
Json ProfileJson(const Profiler& profiler, int64_t runs);

}  // namespace doppio::tools
