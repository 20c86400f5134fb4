#pragma once

#include "doppio/compare.h"

namespace doppio::tools {

// From --atol, --rtol and --max_quant_step.
CompareOptions ToleranceFromFlags();

}  // namespace doppio::tools
