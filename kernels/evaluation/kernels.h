#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace doppio::kernels {

// Whether fewer than k scores beat scores[position]: greater ones, and equal ones before it.
bool IsAmongBest(std::span<const float> scores, size_t position, int64_t k);

// y = 1 - x[0], x[0], 1 - x[1], x[1] and so on.
void PairWithComplements(std::span<const float> x, float* y);

}  // namespace doppio::kernels
