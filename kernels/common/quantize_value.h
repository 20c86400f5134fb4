#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "doppio/detail/dtype.h"

// Turning one real number into an element of an integer or a quantized tensor.

namespace doppio {

// The integers from `low` to `high`, both included.
struct IntegerRange {
  int64_t low = 0, high = 0;

  constexpr bool Contains(int64_t value) const { return low <= value && value <= high; }
  constexpr int64_t Clamp(int64_t value) const { return std::clamp(value, low, high); }
  // Truncates toward zero and saturates. `value` must not be NaN.
  constexpr int64_t Truncate(double value) const {
    if (value <= static_cast<double>(low)) return low;
    return value >= static_cast<double>(high) ? high : static_cast<int64_t>(value);
  }
};

// The values of an integer type.
constexpr IntegerRange RangeOf(DType dtype) {
  const size_t bits = 8 * SizeOf(dtype);
  if (dtype == DType::kUint8 || dtype == DType::kUint16) return {0, (int64_t{1} << bits) - 1};
  const int64_t high = std::numeric_limits<int64_t>::max() >> (64 - bits);
  return {-high - 1, high};
}

// What QuantizePerTensor makes of one value: it saturates, and NaN gives the zero point.
inline int64_t QuantizeValue(float value, float scale, int32_t zero_point, IntegerRange range) {
  const float steps = std::nearbyint(value * (1.0f / scale));
  return range.Truncate((std::isnan(steps) ? 0.0 : static_cast<double>(steps)) + zero_point);
}

}  // namespace doppio
