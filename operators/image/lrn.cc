#include <algorithm>

#include "doppio/operator.h"
#include "doppio/traits.h"
#include "kernels/common/window.h"
#include "kernels/image/kernels.h"

namespace doppio {
namespace {

struct LRN {
  Order order = Order::kNchw;
  int64_t size = 0;
  float alpha = 0, beta = 0, bias = 1;

  void Validate() const {
    DOPPIO_CHECK(size > 0 && size % 2 == 1, "size must be positive and odd but is ", size);
  }

  void Infer(InferContext& ctx) const {
    DOPPIO_CHECK(ctx.InputShape(0).rank() == 4, "expected 4 dimensions but got ", ctx.InputType(0));
    ctx.SetOutput(0, ctx.InputType(0));
    ctx.SetOutput(1, ctx.InputType(0));
    ctx.SetFlops(kFlopsPerElement * static_cast<double>(ctx.InputShape(0).size()));
  }

  void Run(OpContext& ctx) const {
    const std::span<const float> x = ctx.Input<float>(0);
    const std::span<float> y = ctx.Output<float>(0);
    if (y.empty()) return;
    float* const scale = ctx.OutputIsUsed(1) ? ctx.Output<float>(1).data() : nullptr;
    const int64_t channels = Channels(ctx.InputShape(0), order);
    const int64_t reach = std::min(size / 2, channels - 1);
    const int64_t width = order == Order::kNchw ? ctx.InputShape(0).ProductFrom(2) : channels;
    const auto normalize = [&](int64_t row, const float* window, int64_t taps, int64_t step) {
      kernels::NormalizeResponse(x.data() + row * width, window,
                                 {bias, alpha / static_cast<float>(size), beta, taps, step},
                                 scale != nullptr ? scale + row * width : nullptr,
                                 Range{row, row + 1}.Of(y, width));
    };
    const auto planes = [&](Range part) {
      for (int64_t row = part.begin; row < part.end; ++row) {
        const int64_t before = std::min(reach, row % channels);
        const int64_t after = std::min(reach, channels - 1 - row % channels);
        normalize(row, x.data() + (row - before) * width, before + 1 + after, width);
      }
    };
    // Pixels are copied apart, with zeros between. Several at a time, because loads that straddle
    // recent stores stall.
    const auto pixels = [&](Range part) {
      constexpr int64_t kBatch = 16;
      const int64_t pitch = channels + reach;
      const Scratch<float> apart(kBatch * pitch + reach);
      std::ranges::fill(apart.span(), 0.0F);
      for (int64_t first = part.begin; first < part.end; first += kBatch) {
        const int64_t count = std::min(kBatch, part.end - first);
        for (int64_t i = 0; i < count; ++i) {
          std::copy_n(x.data() + (first + i) * width, width, apart.data() + i * pitch + reach);
        }
        for (int64_t i = 0; i < count; ++i) {
          normalize(first + i, apart.data() + i * pitch, 2 * reach + 1, 1);
        }
      }
    };
    ctx.ParallelFor(std::ssize(y) / width, GrainForFlops(kFlopsPerElement * width),
                    [&](Range part) { order == Order::kNchw ? planes(part) : pixels(part); });
  }

  static constexpr int64_t kFlopsPerElement = 64;  // Mostly the power's.
};

DOPPIO_OPERATOR(LRN)
    .Doc(
        "Local response normalization: X / scale^beta, where scale is bias plus alpha / size times "
        "the sum of squares over neighbouring channels.")
    .With(DeclareOrder<LRN>)
    .States([](LRN& op) { return traits::InOrder(op.order, 2); })
    .RequiredArg("size", &LRN::size, "The odd number of channels in a neighbourhood.")
    .Arg("alpha", &LRN::alpha, "The weight of the squares.")
    .Arg("beta", &LRN::beta, "The exponent.")
    .Arg("bias", &LRN::bias, "The constant term.")
    .Input("X", types::kFloat, "A batch of maps, with 4 dimensions.")
    .Output("Y", "The normalized values.")
    .OptionalOutput("scale", "The scale of each element.")
    .Traits(kFlushesSubnormals);

}  // namespace
}  // namespace doppio
