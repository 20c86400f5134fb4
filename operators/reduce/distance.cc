#include <algorithm>

#include "doppio/operator.h"
#include "operators/reduce/kernels.h"

namespace doppio {
namespace {

struct RowDistance {
  Distance distance = Distance::kDot;

  void Infer(InferContext& ctx) const {
    const Shape& x = ctx.InputShape(0);
    DOPPIO_CHECK(x == ctx.InputShape(1), "X and Y must have one shape but are ", x, " and ",
                 ctx.InputShape(1));
    ctx.SetOutput(0, DType::kFloat, {x.rank() > 0 ? x[0] : 1});
  }
  void Run(OpContext& ctx) const {
    const std::span<const float> x = ctx.Input<float>(0), y = ctx.Input<float>(1);
    const std::span<float> z = ctx.Output<float>(0);
    if (x.empty()) return std::fill(z.begin(), z.end(), 0.0f);
    const int64_t width = std::ssize(x) / std::ssize(z);
    ctx.ParallelFor(std::ssize(z), GrainForBytes(8 * width), [&](Range part) {
      kernels::CompareRows(distance, part.Of(x, width).data(), part.Of(y, width).data(), width,
                           part.Of(z));
    });
  }
};

void OfRowPairs(const Declaration<RowDistance>& op) {
  op.Input("X", types::kFloat, "N rows, each spanning all axes after the first.")
      .Input("Y", types::kFloat, "A tensor of X's shape.")
      .Output("Z", "The N results.");
}

DOPPIO_OPERATOR_AS(DotProduct, RowDistance{Distance::kDot})
    .Doc("The dot product of each row of X with the same row of Y.")
    .With(OfRowPairs);
DOPPIO_OPERATOR_AS(L1Distance, RowDistance{Distance::kL1})
    .Doc("Sums |x - y| over each pair of rows.")
    .With(OfRowPairs);
DOPPIO_OPERATOR_AS(SquaredL2Distance, RowDistance{Distance::kHalfSquaredL2})
    .Doc("Sums (x - y)^2 / 2 over each pair of rows.")
    .With(OfRowPairs);
DOPPIO_OPERATOR_AS(CosineSimilarity, RowDistance{Distance::kCosine})
    .Doc("The cosine of the angle between each pair of rows. Norms count as at least 1e-6.")
    .With(OfRowPairs);

}  // namespace
}  // namespace doppio
