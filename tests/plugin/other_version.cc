// Stands for a plug-in that was built against another version's headers.

#include <cstdlib>

#include "doppio/version.h"

#undef DOPPIO_VERSION
#define DOPPIO_VERSION "0.0.9"
#include "doppio/operator.h"

namespace {
[[maybe_unused]] const bool kMustNotRun = (std::abort(), true);
}
