#include "cli/tolerance_flags.h"

#include <cmath>

#include "cli/command.h"

DEFINE_double(atol, 0, "Floats match if |got - expected| <= atol + rtol * |expected|.");
DEFINE_double(rtol, 0, "See --atol.");
DEFINE_int64(max_quant_step, 0, "How far apart quantized integers may be.");

namespace doppio::tools {

CompareOptions ToleranceFromFlags() {
  DOPPIO_CHECK(FLAGS_atol >= 0 && FLAGS_rtol >= 0 && std::isfinite(FLAGS_atol + FLAGS_rtol) &&
                   FLAGS_max_quant_step >= 0,
               "--atol, --rtol and --max_quant_step must be finite and not negative");
  return {FLAGS_atol, FLAGS_rtol, FLAGS_max_quant_step};
}

}  // namespace doppio::tools
