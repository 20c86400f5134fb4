#include <algorithm>
#include <cstdint>
#include <span>

#include "doppio/operator.h"

namespace {

struct SoftShrink {
  float threshold = 0.5f;

  void Validate() const {
    DOPPIO_CHECK(threshold >= 0, "expected a threshold of at least 0, got ", threshold);
  }

  void Infer(doppio::InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }

  void Run(doppio::OpContext& ctx) const {
    constexpr int64_t kGrain = 1 << 15;  // Fewer elements are not worth another thread.
    const std::span<const float> x = ctx.Input<float>(0);
    const std::span<float> y = ctx.Output<float>(0);
    ctx.ParallelFor(std::ssize(x), kGrain, [&](doppio::Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) {
        y[i] = x[i] - std::clamp(x[i], -threshold, threshold);
      }
    });
  }
};

DOPPIO_OPERATOR(SoftShrink)
    .Doc("Moves each element towards zero by `threshold`, and stops at zero.")
    .Traits(doppio::kNative | doppio::kPointwise)
    .Arg("threshold", &SoftShrink::threshold, "How far elements move.")
    .Input("X", doppio::types::kFloat, "A tensor of any shape.")
    .Output("Y", "The shrunken values.")
    .AllowInPlace("X", "Y");

}  // namespace
