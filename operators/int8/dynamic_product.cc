#include "operators/int8/dynamic_product.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/traits.h"

namespace doppio {

float QuantizeSymmetrically(std::span<const float> weights, float least_scale, int8_t* codes) {
  float largest = 0;
  for (const float weight : weights) {
    DOPPIO_CHECK(std::isfinite(weight), "a weight is ", weight);
    largest = std::max(largest, std::abs(weight));
  }
  constexpr float kSmallestScale = 1e-20F;  // The product of two is still a normal double.
  const float scale = std::max({largest / 127, least_scale, kSmallestScale});
  for (const float weight : weights) *codes++ = static_cast<int8_t>(std::lrint(weight / scale));
  return scale;
}

void DynamicProduct::Pack(const WorkContext& ctx, CodeFilter filter) {
  depth_ = filter.depth();
  SumWeights(filter);
  terms_.ForFloats(matrix_.Pack(ctx, std::move(filter), {}),
                   Quantization::PerTensor(1, kernels::kCentreCode));
}

void DynamicProduct::Pack(const WorkContext& ctx, const float* weights, int64_t outputs,
                          int64_t depth, std::span<const float> bias) {
  CodeFilter filter{.codes = Tensor(DType::kUint8, {outputs, depth}), .channels = {}};
  const std::span<uint8_t> codes = filter.codes.mutable_values<uint8_t>();
  for (int64_t i = 0; i < outputs; ++i) {
    const float scale = QuantizeSymmetrically({weights + i * depth, weights + (i + 1) * depth}, 0,
                                              reinterpret_cast<int8_t*>(&codes[i * depth]));
    filter.channels.push_back(
        {.scale = scale, .zero_point = 128, .real_bias = bias.empty() ? 0 : bias[i]});
  }
  for (uint8_t& code : codes) code ^= 0x80;  // Adds the zero point.
  Pack(ctx, std::move(filter));
}

void DynamicProduct::Run(const WorkContext& ctx, const float* x, int64_t rows,
                         kernels::FloatResults to) const {
  if (rows == 0) return;
  const Scratch<uint8_t> codes(rows * depth_);
  const Scratch<float> scales(rows), offsets(rows);
  ctx.ParallelFor(rows, GrainForBytes(8 * depth_), [&](Range part) {
    constexpr int64_t kRowsInCache = 8;  // The kernel reads its rows twice.
    for (int64_t i = part.begin; i < part.end; i += kRowsInCache) {
      kernels::QuantizeRows(x + i * depth_, std::min(kRowsInCache, part.end - i), depth_,
                            codes.data() + i * depth_, scales.data() + i, offsets.data() + i);
    }
  });
  to.row_scales = scales.data();
  to.row_offsets = offsets.data();
  matrix_.Convolve(ctx, {.x = codes.data(),
                         .batch = rows,
                         .geometry = {},
                         .padding = 0,
                         .requantization = terms_.Into(to),
                         .y = reinterpret_cast<uint8_t*>(to.y)});
}

namespace {

struct DynamicInt8FC {
  int64_t axis = 1;
  traits::Clamp bounds{};

  static int64_t CheckWeights(const CallContext& ctx) {
    DOPPIO_CHECK(ctx.InputShape(kWeightsPort).rank() == 2, "W must be a matrix but has the shape ",
                 ctx.InputShape(kWeightsPort));
    return CheckFilter(ctx, 0, 1);
  }

  void Pack(PackContext& ctx) const {
    CheckWeights(ctx);
    ctx.Packed<DynamicProduct>().Pack(ctx, ReadFilter(ctx, 0, 1));
  }

  void Infer(InferContext& ctx) const {
    const int64_t outputs = CheckWeights(ctx);
    const Shape &x = ctx.InputShape(0), &w = ctx.InputShape(kWeightsPort);
    const int split = x.Axis(axis);
    DOPPIO_CHECK(x.ProductFrom(split) == w[1], "X ", x, " has ", x.ProductFrom(split),
                 " columns but W ", w, " has ", w[1]);
    Shape y = x.Slice(0, split);
    y.Append(outputs);
    ctx.SetOutput(0, DType::kFloat, y);
    ctx.SetFlops(2 * static_cast<double>(y.size()) * static_cast<double>(w[1]));
  }

  void Run(OpContext& ctx) const {
    const std::span<float> y = ctx.Output<float>(0);
    ctx.Packed<DynamicProduct>().Run(
        ctx, ctx.Input<float>(0).data(), ctx.OutputShape(0).size() / ctx.OutputShape(0).back(),
        {.y = y.data(), .y_stride = ctx.OutputRowStride(), .low = bounds.low, .high = bounds.high});
  }
};

DOPPIO_OPERATOR(DynamicInt8FC)
    .Doc("Computes X * W^T + B with 8-bit products. Each row of X is quantized to the range of its")
    .Doc("own values and 0. A row with NaN or an infinity gives NaN.")
    .Traits(kNative | kStridedOutput)
    .Arg("axis", &DynamicInt8FC::axis, "The axes of X from this one on make up a row.")
    .Input("X", types::kFloat, "Rows of K values.")
    .Input("W", types::kQuantizedUint8 | types::kQuantizedInt8,
           "[N, K], with one scale and zero point, or a pair for each output.")
    .OptionalInput("B", types::kFloat, "The bias, [N].")
    .Packs("W")
    .Packs("B")
    .Output("Y", "X's dimensions before `axis`, followed by N.")
    .States([](DynamicInt8FC& op) { return traits::ClampsTo(op.bounds.low, op.bounds.high); });

}  // namespace
}  // namespace doppio
