#pragma once

#include <cstdint>

#include "doppio/detail/range.h"
#include "kernels/common/window.h"

namespace doppio::kernels {

enum class Pooling : uint8_t { kMax, kSum, kMean, kMeanWithPadding };

// Maps of `channels` interleaved channels. A map with its channels first is many maps of one.
struct PoolTask {
  Pooling pooling;
  WindowGeometry geometry;
  int64_t channels;
  const float* x;
  float* y;
};

// Computes some of the output's rows, counted through all maps, depths and heights.
void PoolRows(const PoolTask& task, Range rows);

// The rows of a small planar map fill few vectors. PoolPlanes instead transposes some of the
// planes, so that each has a lane. It is fastest on multiples of kPlanesTogether.
inline constexpr int64_t kPlanesTogether = 16;
bool SuitsPoolPlanes(const PoolTask& task, int64_t planes);
void PoolPlanes(const PoolTask& task, Range planes);

}  // namespace doppio::kernels
