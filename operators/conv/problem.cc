#include "operators/conv/problem.h"

#include <algorithm>

#include "doppio/graph.h"

namespace doppio {

Convolution* Convolution::Of(const Node& node) {
  if (Conv* conv = node.As<Conv>()) return conv;
  return node.As<ConvTranspose>();
}

int Convolution::SpatialRank(const Node& node) const {
  const Tensor* weights = node.inputs[kWeights]->tensor();
  const int rank = declared_rank != 0 || weights == nullptr ? declared_rank : weights->rank() - 2;
  return rank >= 1 && rank <= kMaxSpatialRank ? rank : 0;
}

const Shape* Convolution::ConstantWeights(const Node& node) {
  const Tensor* weights = node.inputs[kWeights]->tensor();
  const bool usable = weights != nullptr && weights->size() > 0 && weights->rank() >= 3 &&
                      weights->rank() <= kMaxSpatialRank + 2;
  return usable ? &weights->shape() : nullptr;
}

std::optional<traits::ChannelsLast> Convolution::ChannelsLastForm(const Node& node) {
  std::optional<traits::ChannelsLast> layout = traits::InOrder(window.order);
  if (!layout || SpatialRank(node) != 2) return std::nullopt;
  if (node.inputs.size() > kResidual) layout->inputs.push_back(kResidual);
  layout->preferred = true;
  return layout;
}

Filter::Filter(const CallContext& ctx, const Convolution& op, bool transposed)
    : Filter(ctx.InputShape(Convolution::kWeights),
             ctx.input_count() > Convolution::kBias ? &ctx.InputShape(Convolution::kBias) : nullptr,
             op, transposed) {}

Filter::Filter(const Shape& weights, const Shape* bias, const Convolution& op, bool transposed)
    : shape(weights) {
  groups = op.window.group;
  const int rank = shape.rank() - 2;
  DOPPIO_CHECK(rank >= 1 && rank <= kMaxSpatialRank && shape.size() > 0,
               "W must have 3 to 5 dimensions, none of them 0, but its shape is ", shape);
  DOPPIO_CHECK(op.declared_rank == 0 || rank == op.declared_rank, "W must have ",
               op.declared_rank + 2, " dimensions but its shape is ", shape);
  DOPPIO_CHECK(shape[0] % groups == 0, "the first dimension of W, whose shape is ", shape,
               ", must be a multiple of group ", groups);
  kernel = SpatialDims(weights, op.weights_order);
  taps = Shape(kernel).size();
  outputs = shape[0] / groups;
  inputs = Channels(shape, op.weights_order);
  if (transposed) std::swap(inputs, outputs);
  if (bias != nullptr) {
    const Shape& b = *bias;
    DOPPIO_CHECK(b.rank() == 1 && b[0] == outputs * groups, "b must have the shape [",
                 outputs * groups, "], one value for each output channel, but it has ", b);
  }
}

void Filter::CheckInput(const Shape& x, Order order) const {
  DOPPIO_CHECK(x.rank() == shape.rank(), "X of shape ", x,
               " must have as many dimensions as W of shape ", shape);
  DOPPIO_CHECK(Channels(x, order) == inputs * groups, "X of shape ", x, " has ", Channels(x, order),
               " channels but W of shape ", shape, " with group ", groups, " needs ",
               inputs * groups);
}

std::span<const float> BiasOf(const PackContext& ctx) {
  return ctx.input_count() > Convolution::kBias ? ctx.Input<float>(Convolution::kBias)
                                                : std::span<const float>();
}

OutputMap::OutputMap(const OpContext& ctx, Order order)
    : ctx_(ctx),
      order_(order),
      copy_(order == Order::kNchw && ctx.OutputRowStride() != ctx.OutputShape(0).back()
                ? ctx.OutputShape(0).size()
                : 0) {}

ConvOutput OutputMap::Limited(Bounds bounds) const {
  float* const y = copy_.span().empty() ? ctx_.Output<float>(0).data() : copy_.data();
  const bool by_pixel = order_ == Order::kNhwc;
  return {order_,
          {y, by_pixel ? ctx_.OutputRowStride() : ctx_.OutputShape(0).ProductFrom(2), bounds}};
}

void OutputMap::Commit() const {
  const int64_t width = ctx_.OutputShape(0).back();
  for (int64_t line = 0; line * width < std::ssize(copy_.span()); ++line) {
    std::copy_n(copy_.data() + line * width, width,
                ctx_.Output<float>(0).data() + line * ctx_.OutputRowStride());
  }
}

}  // namespace doppio
