#pragma once

#include "doppio/detail/compare.h"

namespace doppio::tools {

// From --atol, --rtol and --max_quant_step.
CompareOptions ToleranceFromFlags();

}  // namespace doppio::tools
