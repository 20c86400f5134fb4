#pragma once

#include <string>

#include "doppio/detail/export.h"

namespace doppio {

// Loads a shared library of operators or backends for the rest of the process's life. Call it while
// no other thread loads a net. Throws Unsupported, before any of the library's code has run, if it
// was built against another version of Doppio.
DOPPIO_API void LoadPlugin(const std::string& path);

}  // namespace doppio
