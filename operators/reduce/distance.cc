#include <algorithm>
#include <cmath>
#include <numeric>

#include "doppio/operator.h"
#include "kernels/reduce/kernels.h"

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
    if (width > 16 * kChunk) {
      for (int64_t row = 0; row < std::ssize(z); ++row) {
        z[row] = OfLongRows(ctx, x.data() + row * width, y.data() + row * width, width);
      }
      return;
    }
    ctx.ParallelFor(std::ssize(z), GrainForBytes(8 * width), [&](Range part) {
      kernels::CompareRows(distance, part.Of(x, width).data(), part.Of(y, width).data(), width,
                           part.Of(z));
    });
  }

  // Threads share a long row in chunks, which stay in the first cache for a cosine's three sums.
  static constexpr int64_t kChunk = 4096;

  float OfLongRows(const OpContext& ctx, const float* a, const float* b, int64_t width) const {
    const bool cosine = distance == Distance::kCosine;
    const int64_t chunks = DivideUp(width, kChunk);
    const Scratch<float> sums(3 * chunks);
    ctx.ParallelFor(chunks, GrainForBytes(8 * kChunk), [&](Range part) {
      for (int64_t chunk = part.begin; chunk < part.end; ++chunk) {
        const int64_t first = chunk * kChunk;
        const auto sum = [&](int64_t which, const float* u, const float* v) {
          kernels::CompareRows(cosine ? Distance::kDot : distance, u + first, v + first,
                               std::min(kChunk, width - first),
                               sums.span().subspan(which * chunks + chunk, 1));
        };
        sum(0, a, b);
        if (cosine) sum(1, a, a), sum(2, b, b);
      }
    });
    const auto total = [&](int64_t which) {
      const float* const begin = sums.data() + which * chunks;
      return static_cast<float>(std::accumulate(begin, begin + chunks, 0.0));
    };
    const auto norm = [&](int64_t which) {
      return std::sqrt(std::max(total(which), kLeastSquaredNorm));
    };
    return cosine ? total(0) / (norm(1) * norm(2)) : total(0);
  }
};

void OfRowPairs(const Declaration<RowDistance>& op) {
  op.Input("X", types::kFloat, "N rows, each spanning all axes after the first.")
      .Input("Y", types::kFloat, "A tensor of X's shape.")
      .Output("Z", "The N results.")
      .Traits(kFlushesSubnormals);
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
