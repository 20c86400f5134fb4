#pragma once

#include <cstdint>
#include <span>

#include "operators/int8/packed_filter.h"

namespace doppio {

// Multiplies floats by 8-bit weights. Each row of the input is quantized to its own range as it
// comes, so nothing is calibrated, and a row's result does not depend on the rest of the batch.
class DynamicProduct {
 public:
  void Pack(const WorkContext& ctx, CodeFilter filter);
  // Quantizes `weights`, [outputs][depth], with QuantizeSymmetrically. `bias` may be empty.
  void Pack(const WorkContext& ctx, const float* weights, int64_t outputs, int64_t depth,
            std::span<const float> bias);

  // `x` is [rows][depth]. Of `to`, only the destination and the bounds count.
  void Run(const WorkContext& ctx, const float* x, int64_t rows, kernels::FloatResults to) const;

 private:
  MatrixFilter matrix_;
  ChannelTerms terms_;
  int64_t depth_ = 0;
};

// Writes int8 codes from -127 to 127 with the zero point 0, and returns their scale, which is at
// least `least_scale`. Throws for weights that are not finite.
float QuantizeSymmetrically(std::span<const float> weights, float least_scale, int8_t* codes);

}  // namespace doppio
