#pragma once

#include <cstdint>
#include <span>

#include "kernels/gemm/kernels.h"

// Micro-kernels that read both factors of a product where they lie.

namespace doppio::kernels {

// to[r][c] = bias[r] + the sum over k of a[r * a_stride + k * a_step] * b[b_rows[k] + c], with
// vectors along c. In a convolution of NCHW maps, `a` is the weights and `b_rows` are the taps.
struct GatheredProduct {
  const float* a = nullptr;
  int64_t rows = 0, a_stride = 0, a_step = 1;
  const float* b = nullptr;
  std::span<const int64_t> b_rows;
  int64_t columns = 0;
  bool b_has_slack = false;     // Each row of `b` can be read up to a whole vector.
  const float* bias = nullptr;  // Optional.
  Destination to{};
  std::span<const float> upcoming{};  // To bring into the cache meanwhile.
  // The rows of `b` and `to` are too many and too far away for the processor to prefetch them.
  bool prefetches_rows = false;
};

// y[r * y_stride + c * y_step] = the sum over k of a[r * a_stride + k] * b[k * columns + c], with
// vectors along k. The columns fill at most half of a vector.
struct NarrowProduct {
  const float* a = nullptr;
  int64_t rows = 0, a_stride = 0, depth = 0;
  const float* b = nullptr;
  int64_t columns = 0;
  float* y = nullptr;
  int64_t y_stride = 0, y_step = 1;
};

struct UnpackedKernels {
  int64_t lanes;
  void (*multiply_gathered)(const GatheredProduct& product);
  void (*multiply_narrow)(const NarrowProduct& product);
};

// The entry for the SIMD target in use.
const UnpackedKernels& CurrentUnpackedKernels();

}  // namespace doppio::kernels
