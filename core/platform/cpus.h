#pragma once

#include <cstdint>
#include <vector>

#include "doppio/detail/export.h"

namespace doppio::platform {

// The system's numbers of the logical processors that this process may run on, in rising order.
DOPPIO_API std::vector<int> AllowedCpus();

// How many processors' worth of time the container allows, rounded up. Large if it sets no limit.
int64_t CpuQuota();

// Only the system can tell these. Both are false on other architectures.
struct ArmExtensions {
  bool dot_product = false, i8mm = false;
};
ArmExtensions FindArmExtensions();

}  // namespace doppio::platform
