#pragma once

#include "doppio/detail/export.h"
#include "doppio/version.h"

// Code that is compiled against the operator or backend headers carries their version as a string,
// which LoadPlugin looks for in a plug-in's file before any of the plug-in's code runs.

#define DOPPIO_PLUGIN_MARK "built against Doppio "

namespace doppio::internal {

// Does nothing, but the call keeps the string in the caller's binary.
DOPPIO_API bool KeepVersionMark(const char* mark);

#ifndef DOPPIO_BUILDING
[[maybe_unused]] static const bool kVersionMark =
    KeepVersionMark(DOPPIO_PLUGIN_MARK DOPPIO_VERSION);
#endif

}  // namespace doppio::internal
