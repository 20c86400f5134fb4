#include <algorithm>
#include <cmath>
#include <limits>

#include "doppio/operator.h"
#include "kernels/fill/kernels.h"

namespace doppio {
namespace {

struct WeightedSample {
  void Configure(Setup& setup) const {
    DOPPIO_CHECK(setup.spec().inputs.size() == setup.spec().outputs.size(),
                 "there must be an output for each input");
  }
  void Infer(InferContext& ctx) const {
    const Shape& shape = ctx.InputShape(0);
    DOPPIO_CHECK(shape.rank() == 2 && shape[1] <= std::numeric_limits<int32_t>::max(),
                 "the weights must be a matrix of fewer than 2^31 columns but are ", shape);
    DOPPIO_CHECK(ctx.input_count() == 1 || ctx.InputShape(1) == shape, "the weights are ", shape,
                 " but the values are ", ctx.InputShape(1));
    const Shape y = shape.size() > 0 ? Shape{shape[0], 1} : Shape{0};
    ctx.SetOutput(0, DType::kInt32, y);
    ctx.SetOutput(1, DType::kFloat, y);
  }
  // `draw` lies in [0, 1).
  static int32_t Choose(std::span<const float> weights, float draw, int64_t row) {
    double total = 0;
    for (const float weight : weights) {
      DOPPIO_CHECK(weight >= 0 && std::isfinite(weight), "row ", row, " has the weight ", weight);
      total += weight;
    }
    if (total == 0) return 0;
    const double target = total * draw;
    int32_t chosen = 0;
    for (double sum = weights[0]; sum <= target;) sum += weights[++chosen];
    return chosen;
  }
  void Run(OpContext& ctx) const {
    constexpr int64_t kRowsPerKey = 1024;
    const std::span<int32_t> chosen = ctx.Output<int32_t>(0);
    const int64_t rows = std::ssize(chosen), width = ctx.InputShape(0)[1];
    float draws[kRowsPerKey];
    for (int64_t row = 0; row < rows; ++row) {
      if (row % kRowsPerKey == 0) {
        kernels::RandomUniform(ctx.RandomKey() * static_cast<uint64_t>(2 * row + 1), 0, 1,
                               {draws, static_cast<size_t>(std::min(kRowsPerKey, rows - row))});
      }
      const float draw = std::min(draws[row % kRowsPerKey], 1 - 0x1p-24f);
      chosen[row] = Choose(Range{row, row + 1}.Of(ctx.Input<float>(0), width), draw, row);
      if (ctx.input_count() == 1) continue;
      ctx.Output<float>(1)[row] = ctx.Input<float>(1)[row * width + chosen[row]];
    }
  }
};

DOPPIO_OPERATOR(WeightedSample)
    .Doc("Draws a column for each row, with chances in proportion to the weights. A row of zeros")
    .Doc("gives column 0.")
    .Traits(kRandom)
    .Input("weights", types::kFloat, "[rows, columns], finite and not negative.")
    .OptionalInput("values", types::kFloat, "Of the same shape.")
    .Output("columns", "[rows, 1], as int32.")
    .OptionalOutput("chosen_values", "The values in those columns.");

}  // namespace
}  // namespace doppio
