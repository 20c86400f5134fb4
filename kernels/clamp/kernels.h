#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "doppio/detail/dtype.h"
#include "kernels/common/quantize_value.h"
#include "kernels/common/stores.h"

// Both kernels compute min(max(x, low), high) on elements of `dtype`, and let `y` be `x`.

namespace doppio::kernels {

// A floating type uses `low` and `high`, and an integer type `integers`, which it must hold.
struct ClampBounds {
  double low = 0, high = 0;
  IntegerRange integers{};
};

// NaN stays NaN, and a NaN bound makes every result NaN.
void ClampElements(DType dtype, std::span<const std::byte> x, const ClampBounds& bounds,
                   std::span<std::byte> y, Stores stores);

// For the types of quantized tensors, with bounds of that type for each element.
void ClampEach(DType dtype, std::span<const std::byte> x, const std::byte* low,
               const std::byte* high, std::span<std::byte> y);

}  // namespace doppio::kernels
