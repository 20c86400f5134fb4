#pragma once

#include <cstdint>

#include "doppio/detail/export.h"

namespace doppio::platform {

// A number that differs in the child of a fork() from what its ancestors got before the fork.
DOPPIO_API uint64_t ForkGeneration();

}  // namespace doppio::platform
