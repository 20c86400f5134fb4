#pragma once

#include <cstdint>
#include <span>

namespace doppio::kernels {

// Fills `positions` with those of the largest values of `x`, from the largest down. Equal values
// keep their order, and NaN is largest. `x` has at least as many values, and at most INT32_MAX.
// It uses Scratch, in proportion to `x`.
void FindLargest(std::span<const float> x, std::span<int32_t> positions);

}  // namespace doppio::kernels
