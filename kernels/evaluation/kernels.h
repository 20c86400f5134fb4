#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace doppio::kernels {

// How many scores beat scores[position]: greater ones, and equal ones before it.
int64_t RankOf(std::span<const float> scores, size_t position);

// y = 1 - x[0], x[0], 1 - x[1], x[1] and so on.
void PairWithComplements(std::span<const float> x, float* y);

}  // namespace doppio::kernels
