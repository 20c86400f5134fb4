#pragma once

#include <vector>

#include "doppio/operator.h"
#include "operators/pad/plan.h"

namespace doppio {

// Pad and Int8Pad.
struct PadOp {
  std::vector<int64_t> pads;
  std::optional<std::vector<int64_t>> axes;
  PadMode mode = PadMode::kConstant;
  Scalar value{.is_integer = true};

  // Throws if the arguments do not suit a tensor of type `x`. The fill is that of channel 0.
  Padding PaddingOf(const TensorType& x) const;

  // `rank` is what the operator demands of its input, or 0 if only the arguments do.
  static void DeclareTraits(const Declaration<PadOp>& op, int rank);

  void Validate() const;
  void Infer(InferContext& ctx) const;
  void Run(OpContext& ctx) const;
};

}  // namespace doppio
