#pragma once

#include <optional>

#include "doppio/operator.h"
#include "kernels/clamp/kernels.h"

namespace doppio {

// Clip, Clamp and HardTanh, which differ in their arguments' names and defaults.
struct ClampOp {
  std::optional<Scalar> low{}, high{};
  bool needs_ordered_bounds = false;

  // The bounds in the terms of a tensor of `type`, for one channel if it has several.
  kernels::ClampBounds BoundsFor(const TensorType& type, size_t channel = 0) const;

  void Configure(Setup& setup) const;
  void Infer(InferContext& ctx) const;
  void Run(OpContext& ctx) const;
};

}  // namespace doppio
