#pragma once

#include <cstddef>
#include <span>

// The least and the greatest of floats, in an order that is the same on every target: -0 lies
// below +0, and a NaN lies beyond the infinity of its sign. So the extremes are finite exactly if
// all values are.

namespace doppio::kernels {

// The arrays that receive extremes need room for a multiple of this many.
inline constexpr size_t kExtremesBatch = 16;

// For each of `rows` consecutive rows of `width` floats. A row with none gives zeros. It overruns
// (see pieces.h) only for rows of fewer than 32. Part of what lies `ahead` bytes further on is
// prefetched.
void RowExtremes(const float* x, size_t rows, size_t width, float* lows, float* highs,
                 size_t ahead = 0);

// Widens [lows[i], highs[i]] to take in x[i]. The arrays need no extra room.
void TakeInExtremes(std::span<const float> x, float* lows, float* highs);

}  // namespace doppio::kernels
