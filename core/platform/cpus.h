#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "doppio/detail/export.h"

namespace doppio::platform {

// The system's numbers of the logical processors that this process may run on, in rising order.
DOPPIO_API std::vector<int> AllowedCpus();

// Lets this thread run on those processors and no others. It does nothing outside Linux, the one
// system whose threads inherit the affinity of the thread that starts them.
DOPPIO_API void BindThisThread(std::span<const int> cpus);
// The processors that this thread may run on.
DOPPIO_API std::vector<int> CpusOfThisThread();
// The processor that this thread is on, or -1 where BindThisThread does nothing.
int CurrentCpu();

// How many processors' worth of time the container allows, rounded up. Large if it sets no limit.
int64_t CpuQuota();

// Only the system can tell these. Both are false on other architectures.
struct ArmExtensions {
  bool dot_product = false, i8mm = false;
};
ArmExtensions FindArmExtensions();

}  // namespace doppio::platform
