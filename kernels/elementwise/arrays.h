#pragma once

#include <cstdint>
#include <span>

#include "kernels/elementwise/kernels.h"

// The element kernels as calls on arrays of floats, for operators that need a few steps of
// arithmetic between their other work. `y` may be an operand.

namespace doppio::kernels {

// y = function(a, b).
inline void Apply(ElementFunction function, const float* a, const float* b, std::span<float> y,
                  const Coefficients& coefficients = {}) {
  const auto find = IsTranscendental(function) ? FindTranscendental : FindArithmetic;
  find(function, DType::kFloat)(a, b, nullptr, y.data(), y.size(), coefficients);
}

// y = function(y).
inline void ApplyInPlace(ElementFunction function, std::span<float> y,
                         const Coefficients& coefficients = {}) {
  Apply(function, y.data(), nullptr, y, coefficients);
}

// y[row, i] = function(a[row, i], b[row]), for a function that FindArithmeticByRows has.
inline void ApplyByRows(ElementFunction function, const float* a, int64_t width, const float* b,
                        std::span<float> y) {
  if (y.empty()) return;
  FindArithmeticByRows(function)(a, b, nullptr, y.data(), y.size(), {.integer = width});
}

// y = function(a, b), for such a function.
inline void ApplyScalar(ElementFunction function, const float* a, float b, std::span<float> y) {
  ApplyByRows(function, a, std::ssize(y), &b, y);
}

}  // namespace doppio::kernels
