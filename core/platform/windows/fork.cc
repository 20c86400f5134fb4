#include "core/platform/fork.h"

namespace doppio::platform {

uint64_t ForkGeneration() { return 0; }  // Windows has no fork.

}  // namespace doppio::platform
