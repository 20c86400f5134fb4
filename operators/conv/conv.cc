#include "operators/conv/conv.h"

#include <algorithm>

#include "doppio/graph.h"
#include "kernels/gemm/product.h"
#include "operators/common/int8_traits.h"
#include "operators/conv/problem.h"

namespace doppio {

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
  if (shape.OutputShape(y_order()).size() == 0) return {shape, {}};
  return {shape, PlanConvolution(shape, {x_order(), y_order(), constant_bytes})};
}

void Conv::Infer(InferContext& ctx) const {
  const Filter filter(ctx, *this, /*transposed=*/false);
  const ConvLayer& layer = ctx.State<ConvLayer>() = LayerFor(ctx.InputShape(kX), filter);
  const Shape y = layer.shape.OutputShape(y_order());
  ctx.SetFlops(ProductFlops(y.size(), filter.depth()));
  SetOutputWithResidual(*this, ctx, y);
}

void Conv::Run(OpContext& ctx) const {
  if (ctx.Output<float>(0).empty()) return;
  ConvLayer& layer = ctx.State<ConvLayer>();
  layer.filter = &ctx.Packed<FloatFilter>();
  // Y may take the residual's memory, and the residual may be X.
  const std::span<const float> own_x = ctx.Input<float>(kX);
  const Scratch<float> copy(own_x.data() == ctx.Output<float>(0).data() ? std::ssize(own_x) : 0);
  std::copy_n(own_x.data(), copy.span().size(), copy.data());
  const ConvInput x =
      InputMap(*this, copy.span().empty() ? own_x.data() : copy.data(), layer.shape);
  WriteOutput(*this, ctx, layer.shape, [&](const ConvOutput& y) { Convolve(&ctx, layer, x, y); });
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
