#include "operators/conv/conv.h"

#include <algorithm>

#include "doppio/graph.h"
#include "kernels/gemm/product.h"
#include "operators/common/int8_traits.h"
#include "operators/conv/problem.h"

namespace doppio {
namespace {

Shape ConvolvedShape(const ConvShape& shape, Order order) {
  return shape.geometry.OutputShape(shape.batch, shape.out_channels(), order);
}

Shape ShapeWithResidual(const Conv& op, Shape y, const Shape& residual) {
  bool fits = y.rank() == residual.rank();
  for (int i = 0; fits && i < y.rank(); ++i) {
    fits = y[i] == residual[i] || (op.residual_broadcasts && (y[i] == 1 || residual[i] == 1));
  }
  DOPPIO_CHECK(fits, "cannot add the shape ", residual, " to the convolution's result of shape ",
               y);
  for (int i = 0; i < y.rank(); ++i) y[i] = y[i] == 1 ? residual[i] : y[i];
  return y;
}

// The offset of the row (the last axis) of `part` that is broadcast to a row of `whole`.
int64_t BroadcastOffset(int64_t row, const Shape& whole, const Shape& part) {
  int64_t offset = 0;
  for (int axis = whole.rank() - 2; axis >= 0; row /= whole[axis--]) {
    if (part[axis] != 1) offset += row % whole[axis] * part.ProductFrom(axis + 1);
  }
  return offset;
}

// For a residual and a convolution of different shapes, which the kernels cannot add themselves.
void ConvolveAndBroadcast(const Conv& op, const OpContext& ctx, const ConvLayer& layer,
                          const ConvInput& x) {
  const Shape own = ConvolvedShape(layer.shape, op.y_order());
  const Shape &other = ctx.InputShape(Conv::kResidual), &whole = ctx.OutputShape(0);
  const Scratch<float> convolved(own.size());
  const int64_t stride = op.y_order() == Order::kNhwc ? own.back() : own.ProductFrom(2);
  Convolve(&ctx, layer, x, {op.y_order(), {convolved.data(), stride}});
  ctx.ParallelFor(whole.size() / whole.back(), GrainForBytes(12 * whole.back()), [&](Range part) {
    for (int64_t row = part.begin; row < part.end; ++row) {
      const float* a = convolved.data() + BroadcastOffset(row, whole, own);
      const float* b =
          ctx.Input<float>(Conv::kResidual).data() + BroadcastOffset(row, whole, other);
      float* y = ctx.Output<float>(0).data() + row * ctx.OutputRowStride();
      for (int64_t i = 0; i < whole.back(); ++i) {
        const float sum = a[std::min(i, own.back() - 1)] + b[std::min(i, other.back() - 1)];
        y[i] = std::min(std::max(sum, op.bounds.low), op.bounds.high);
      }
    }
  });
}

}  // namespace

void Conv::Configure(Setup& setup) {
  Convolution::Configure(setup);
  DOPPIO_CHECK(activation == "identity" || activation == "Relu",
               "activation must be \"identity\" or \"Relu\" but is \"", activation, "\"");
  if (activation == "Relu") bounds.low = 0;
}

void Conv::Pack(PackContext& ctx) const {
  ctx.Packed<FloatFilter>().Pack(ctx, Filter(ctx, *this, /*transposed=*/false),
                                 ctx.Input<float>(kWeights).data(), weights_order == Order::kNchw,
                                 scale, BiasOf(ctx));
}

ConvLayer Conv::LayerFor(const Shape& x, const Filter& filter) const {
  filter.CheckInput(x, x_order());
  Shape padded(SpatialDims(x, x_order()));
  const int rank = padded.rank();
  for (int i = 0; i < rank; ++i) {
    padded[i] = CheckedAdd(padded[i], zeros_before[i] + zeros_after[i]);
  }
  ConvShape shape{x[0], filter, window.Forward(padded.dims(), filter.kernel)};
  for (int i = 0; i < rank; ++i) {
    WindowAxis& axis = shape.geometry.axes[kMaxSpatialRank - rank + i];
    axis.input -= zeros_before[i] + zeros_after[i];
    axis.pad_begin += zeros_before[i];
    axis.pad_end += zeros_after[i];
  }
  if (ConvolvedShape(shape, y_order()).size() == 0) return {shape, {}};
  return {shape, PlanConvolution(shape, {x_order(), y_order(), constant_bytes})};
}

void Conv::Infer(InferContext& ctx) const {
  const Filter filter(ctx, *this, /*transposed=*/false);
  const ConvLayer& layer = ctx.State<ConvLayer>() = LayerFor(ctx.InputShape(kX), filter);
  Shape y = ConvolvedShape(layer.shape, y_order());
  ctx.SetFlops(ProductFlops(y.size(), filter.depth()));
  if (ctx.input_count() > kResidual) y = ShapeWithResidual(*this, y, ctx.InputShape(kResidual));
  ctx.SetOutput(0, DType::kFloat, y);
}

void Conv::Run(OpContext& ctx) const {
  if (ctx.Output<float>(0).empty()) return;
  ConvLayer& layer = ctx.State<ConvLayer>();
  layer.filter = &ctx.Packed<FloatFilter>();
  // Y may take the residual's memory, and the residual may be X.
  const std::span<const float> own_x = ctx.Input<float>(kX);
  const Scratch<float> copy(own_x.data() == ctx.Output<float>(0).data() ? std::ssize(own_x) : 0);
  std::copy_n(own_x.data(), copy.span().size(), copy.data());
  ConvInput x = ConvInput::Dense(copy.span().empty() ? own_x.data() : copy.data(), x_order(),
                                 layer.shape.in_channels(), layer.shape.geometry.input_size());
  if (!input_scale.empty()) {
    x.scale = input_scale.data();
    x.shift = input_shift.data();
    x.bounds = input_bounds;
  }
  const bool adds = ctx.input_count() > kResidual;
  if (adds && ctx.InputShape(kResidual) != ConvolvedShape(layer.shape, y_order())) {
    return ConvolveAndBroadcast(*this, ctx, layer, x);
  }
  const OutputMap map(ctx, y_order());
  ConvOutput y = map.Limited(bounds);
  if (adds) {
    y.to.addend = ctx.Input<float>(kResidual).data();
    y.to.addend_stride = y.order == Order::kNhwc ? layer.shape.out_channels() : y.to.stride;
  }
  Convolve(&ctx, layer, x, y);
  map.Commit();
}

namespace {

std::optional<traits::ScalesChannels> ScaledChannels(Conv& conv, const Node& node) {
  const Shape* weights = Conv::ConstantWeights(node);
  if (weights == nullptr || conv.bounds != Bounds() || node.inputs.size() > Conv::kResidual) {
    return std::nullopt;
  }
  return {{weights->rank(), ChannelAxis(*weights, conv.window.order), (*weights)[0], &conv.scale}};
}

void DeclareConv(const Declaration<Conv>& op) {
  op.With(&Conv::window, Window::DeclareConvolution)
      .Arg("activation", &Conv::activation,
           "\"Relu\" applies one to the result, as Caffe2's NNPACK engine does; or \"identity\".")
      .With(Conv::DeclareTraits<Conv>)
      .States(ScaledChannels)
      .States([](const Conv& conv) {
        return traits::Convolves{conv.window.order, conv.window.group, {conv.bounds.low}};
      })
      .With(ConvolutionPorts<Conv>(
          "The weights, [M, C / group, kernel...] or [M, kernel..., C / group]."));
}

DOPPIO_OPERATOR(Conv)
    .Doc("Correlates a map of one to three spatial dimensions with M filters.")
    .With(DeclareConv);
DOPPIO_OPERATOR_AS(Conv1D, Conv{{.declared_rank = 1}})
    .Doc("Conv over one spatial dimension.")
    .With(DeclareConv);
DOPPIO_OPERATOR_AS(Conv2D, Conv{{.declared_rank = 2}})
    .Doc("Conv over two spatial dimensions.")
    .With(DeclareConv);
DOPPIO_OPERATOR_AS(Conv3D, Conv{{.declared_rank = 3}})
    .Doc("Conv over three spatial dimensions.")
    .With(DeclareConv);
DOPPIO_OPERATOR_AS(ConvRelu, Conv{{.bounds = {.low = 0}}})
    .Doc("Conv followed by Relu.")
    .With(DeclareConv);
DOPPIO_OPERATOR_AS(ConvSum, Conv{})
    .Doc("Conv followed by the addition of another map.")
    .With(DeclareConv)
    .OptionalInput("residual", types::kFloat, "What is added.")
    .AllowInPlace("residual", "Y")
    .Traits(kInternal);

}  // namespace
}  // namespace doppio
