#pragma once

#include <cstdint>

#include "doppio/detail/range.h"
#include "kernels/gemm/kernels.h"

// Winograd's transforms. Along each axis they interpolate at 1, 4, 6 or 8 points: the first ones of
// kWinogradPoints, and infinity. A transformed tile has a value for each pair of points, and each
// of those lies in a plane of its own.

namespace doppio::kernels {

inline constexpr int kMostWinogradPoints = 8;
inline constexpr double kWinogradPoints[] = {0, 1, -1, 2, -2, 0.5, -0.5};

struct WinogradInput {
  int rows = 0, columns = 0;  // The points along each axis.
  // The pixels that are not padding, from the first of them on, and the steps between them.
  Range inner_rows, inner_columns;
  const float* from = nullptr;
  int64_t row_step = 0, column_step = 0;
  int64_t channels = 0;
  float* to = nullptr;  // Each plane is written up to a whole vector.
  int64_t plane_stride = 0;
};

struct WinogradOutput {
  int rows = 0, columns = 0;               // The points along each axis.
  int tile_height = 0, tile_width = 0;     // The outputs that they give.
  int64_t height = 0, width = 0;           // Those that lie inside the map.
  const float* from = nullptr;             // Whole, aligned vectors.
  int64_t plane_stride = 0, channels = 0;  // The channels of one panel.
  const float* bias = nullptr;             // Optional; whole, aligned vectors.
  Destination to{};                        // From the tile's first pixel on.
  int64_t map_width = 0;
};

struct WinogradKernels {
  // Returns the sum of the inputs' squares.
  float (*transform_input)(const WinogradInput& input);
  void (*transform_output)(const WinogradOutput& output);
  // Whether any of the values is larger than `limit` in magnitude.
  bool (*any_exceeds)(const float* values, int64_t count, float limit);
};

// The entry for the SIMD target in use.
const WinogradKernels& CurrentWinogradKernels();

}  // namespace doppio::kernels
