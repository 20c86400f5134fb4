#pragma once

#include <string>
#include <vector>

#include "doppio/detail/export.h"

namespace doppio::platform {

// Finds `arguments[0]` on the PATH, runs it without a shell, and returns its exit status. Throws if
// it cannot be started.
DOPPIO_API int RunProgram(std::vector<std::string> arguments);

}  // namespace doppio::platform
