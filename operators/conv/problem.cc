#include "operators/conv/problem.h"

#include <algorithm>

#include "doppio/graph.h"

namespace doppio {
namespace {

// Calls `move(nchw, nhwc, channel_stride)` with the offsets of each line of a map, which has the
// shape `nchw` and whose lines are `line_stride` apart in that order.
template <class F>
void ForEachLine(const OpContext& ctx, const Shape& nchw, int64_t line_stride, const F& move) {
  const int64_t channels = nchw[1], lines = nchw.Product(2, nchw.rank() - 1);
  const int64_t line_size = nchw.back() * channels;
  ctx.ParallelFor(nchw[0] * lines, GrainForBytes(8 * line_size), [&](Range part) {
    for (int64_t i = part.begin; i < part.end; ++i) {
      move((i / lines * channels * lines + i % lines) * line_stride, i * line_size,
           lines * line_stride);
    }
  });
}

}  // namespace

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
    : shape(ctx.InputShape(Convolution::kWeights)), groups(op.window.group) {
  const int rank = shape.rank() - 2;
  DOPPIO_CHECK(rank >= 1 && rank <= kMaxSpatialRank && shape.size() > 0,
               "W must have 3 to 5 dimensions, none of them 0, but its shape is ", shape);
  DOPPIO_CHECK(op.declared_rank == 0 || rank == op.declared_rank, "W must have ",
               op.declared_rank + 2, " dimensions but its shape is ", shape);
  DOPPIO_CHECK(shape[0] % groups == 0, "the first dimension of W, whose shape is ", shape,
               ", must be a multiple of group ", groups);
  kernel = SpatialDims(ctx.InputShape(Convolution::kWeights), op.weights_order);
  taps = Shape(kernel).size();
  out_channels = shape[0] / groups;
  in_channels = Channels(shape, op.weights_order);
  if (transposed) std::swap(in_channels, out_channels);
  if (ctx.input_count() > Convolution::kBias) {
    const Shape& b = ctx.InputShape(Convolution::kBias);
    DOPPIO_CHECK(b.rank() == 1 && b[0] == out_channels * groups, "b must have the shape [",
                 out_channels * groups, "], one value for each output channel, but it has ", b);
  }
}

ConvProblem Filter::ProblemFor(const Shape& x, const Convolution& op) const {
  const Order order = op.window.order;
  DOPPIO_CHECK(x.rank() == shape.rank(), "X of shape ", x,
               " must have as many dimensions as W of shape ", shape);
  DOPPIO_CHECK(Channels(x, order) == in_channels * groups, "X of shape ", x, " has ",
               Channels(x, order), " channels but W of shape ", shape, " with group ", groups,
               " needs ", in_channels * groups);
  return {x[0], in_channels * groups, out_channels * groups, {}};
}

ChannelsLastInput::ChannelsLastInput(const OpContext& ctx, int input, Order order, bool must_copy)
    : copy_(order == Order::kNchw || must_copy ? ctx.Input(input).size() : 0),
      data_(ctx.Input<float>(input).data()) {
  if (copy_.span().empty()) return;
  const Shape& shape = ctx.InputShape(input);
  if (order == Order::kNhwc) {
    std::copy_n(data_, shape.size(), copy_.data());
  } else {
    ForEachLine(ctx, shape, shape.back(), [&](int64_t nchw, int64_t nhwc, int64_t channel_stride) {
      kernels::Transpose(data_ + nchw, channel_stride, shape[1], shape[1], shape.back(),
                         copy_.data() + nhwc, shape[1]);
    });
  }
  data_ = copy_.data();
}

ChannelsLastOutput::ChannelsLastOutput(const OpContext& ctx, Order order)
    : ctx_(ctx), order_(order), copy_(order == Order::kNchw ? ctx.OutputShape(0).size() : 0) {}

kernels::Destination ChannelsLastOutput::destination(Bounds bounds) const {
  if (order_ == Order::kNchw) return {copy_.data(), ctx_.OutputShape(0)[1], bounds};
  return {ctx_.Output<float>(0).data(), ctx_.OutputRowStride(), bounds};
}

void ChannelsLastOutput::Commit() const {
  if (order_ == Order::kNhwc) return;
  const Shape& shape = ctx_.OutputShape(0);
  float* y = ctx_.Output<float>(0).data();
  ForEachLine(ctx_, shape, ctx_.OutputRowStride(),
              [&](int64_t nchw, int64_t nhwc, int64_t channel_stride) {
                kernels::Transpose(copy_.data() + nhwc, shape[1], shape.back(), shape.back(),
                                   shape[1], y + nchw, channel_stride);
              });
}

}  // namespace doppio
