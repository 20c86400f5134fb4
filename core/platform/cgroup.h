#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "doppio/detail/export.h"

namespace doppio::platform {

struct CgroupLimits {
  int64_t cpus = std::numeric_limits<int64_t>::max();  // The quota, rounded up.
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
};

// The tightest limits on this process's Linux control groups and their ancestors, in versions 1
// and 2. `root` is put before "/proc" and "/sys". A missing or unreadable file sets no limit.
DOPPIO_API CgroupLimits ReadCgroupLimits(const std::string& root);

}  // namespace doppio::platform
