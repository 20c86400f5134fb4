#pragma once

#include <limits>

namespace doppio {

// The limits that a product puts on its results, as min(max(y, low), high). NaN stays NaN.
struct Bounds {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Bounds&) const = default;
};

}  // namespace doppio
