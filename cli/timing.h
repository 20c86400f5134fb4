#pragma once

#include <cstdint>
#include <functional>

namespace doppio::tools {

struct Timing {
  int64_t runs = 0;
  double median_us = 0, min_us = 0, mean_us = 0, p99_us = 0;
};

// Times `run` for about `seconds` after a warm-up, and at least three times. All ranks call it
// equally often.
Timing Measure(double seconds, const std::function<void()>& run);

}  // namespace doppio::tools
