#include "operators/conv/conv.h"

#include <algorithm>

#include "doppio/graph.h"
#include "kernels/conv/kernels.h"
#include "kernels/gemm/product.h"
#include "operators/conv/algorithms.h"

namespace doppio {
namespace {

bool IsDepthwise(int64_t groups, int64_t in_channels, int64_t out_channels) {
  return groups > 1 && in_channels == groups && out_channels == groups;
}

// Packs one panel of a group's weights, in the order that algorithms.h describes.
void PackFilterPanel(const Conv& op, const Filter& filter, const MatrixView& matrix,
                     const Panel& panel, const float* scale, float* to) {
  const int64_t width = panel.width, channels = filter.in_channels, taps = filter.taps;
  const Scratch<float> factors(width);
  for (int64_t c = 0; c < width; ++c) {
    factors.data()[c] = scale != nullptr && c < panel.columns ? scale[panel.first + c] : 1;
  }
  const Scratch<float> as_given(matrix.depth * width);
  const Scratch<float> before_transform(op.winograd_tile != 0 ? matrix.depth * width : 0);
  float* by_tap = op.winograd_tile != 0 ? before_transform.data() : to;
  PackPanel(matrix, panel, as_given.data());
  const bool taps_last = op.weights_order == Order::kNchw;
  for (int64_t tap = 0; tap < taps; ++tap) {
    kernels::ScaleRows(as_given.data() + tap * (taps_last ? 1 : channels) * width,
                       (taps_last ? taps : 1) * width, channels, width, factors.data(),
                       by_tap + tap * channels * width);
  }
  if (op.winograd_tile != 0) {
    kernels::TransformWinogradWeights(op.winograd_tile, by_tap, channels * width, to);
  }
}

void Convolve(const Conv& op, const OpContext& ctx, const float* x,
              const kernels::Destination& to) {
  const ConvProblem& problem = ctx.State<ConvProblem>();
  const PackedView& weights = ctx.Packed<PackedMatrix>().view();
  if (op.winograd_tile != 0) {
    ConvolveByWinograd(ctx, problem, op.winograd_tile, x, weights, to);
  } else if (IsDepthwise(op.window.group, problem.in_channels, problem.out_channels)) {
    ConvolveDepthwise(ctx, problem, x, weights, to);
  } else {
    ConvolveDirectly(ctx, problem, x, weights, to);
  }
}

Shape ConvolvedShape(const ConvProblem& problem, Order order) {
  return problem.geometry.OutputShape(problem.batch, problem.out_channels, order);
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

Shape ChannelsLast(const Shape& map, Order order) {
  Shape shape{map[0]};
  shape.Append(SpatialDims(map, order));
  shape.Append(Channels(map, order));
  return shape;
}

// The offset of the pixel of an NHWC map of shape `part` that is broadcast to a pixel of `whole`.
int64_t BroadcastOffset(int64_t pixel, const Shape& whole, const Shape& part) {
  int64_t offset = 0;
  for (int axis = whole.rank() - 2; axis >= 0; pixel /= whole[axis--]) {
    if (part[axis] != 1) offset += pixel % whole[axis] * part.ProductFrom(axis + 1);
  }
  return offset;
}

// For a residual and a convolution of different shapes, which the kernels cannot add themselves.
void ConvolveAndBroadcast(const Conv& op, const OpContext& ctx, const float* x,
                          const kernels::Destination& to) {
  const Shape own = ConvolvedShape(ctx.State<ConvProblem>(), Order::kNhwc);
  const Shape other = ChannelsLast(ctx.InputShape(Conv::kResidual), op.window.order);
  const Shape whole = ChannelsLast(ctx.OutputShape(0), op.window.order);
  const Scratch<float> convolved(own.size());
  Convolve(op, ctx, x, {convolved.data(), own.back()});
  ctx.ParallelFor(whole.size() / whole.back(), GrainForBytes(12 * whole.back()), [&](Range part) {
    for (int64_t pixel = part.begin; pixel < part.end; ++pixel) {
      const float* a = convolved.data() + BroadcastOffset(pixel, whole, own);
      const float* b = to.addend + BroadcastOffset(pixel, whole, other);
      for (int64_t c = 0; c < whole.back(); ++c) {
        const float sum = a[std::min(c, own.back() - 1)] + b[std::min(c, other.back() - 1)];
        to.y[pixel * to.stride + c] = std::min(std::max(sum, to.bounds.low), to.bounds.high);
      }
    }
  });
}

}  // namespace

void Conv::Pack(PackContext& ctx) const {
  const Filter filter(ctx, *this, /*transposed=*/false);
  const int64_t outputs = filter.shape[0], depth = filter.taps * filter.in_channels;
  const bool depthwise = IsDepthwise(filter.groups, filter.in_channels * filter.groups, outputs);
  const int64_t groups = depthwise ? 1 : filter.groups, columns = outputs / groups;
  const int64_t planes =
      winograd_tile != 0 ? (winograd_tile + 2) * (winograd_tile + 2) : filter.taps;
  auto& packed = ctx.Packed<PackedMatrix>();
  packed.Resize(planes * filter.in_channels, Panels(columns, depthwise), groups);
  if (ctx.input_count() > kBias) packed.SetBias(ctx.Input<float>(kBias));

  const PackedView& view = packed.view();
  const float* w = ctx.Input<float>(kWeights).data();
  const int64_t panels = view.panels.count();
  ctx.ParallelFor(
      groups * panels, GrainForBytes(8 * depth * view.panels[0].width), [&](Range part) {
        for (int64_t i = part.begin; i < part.end; ++i) {
          const int64_t group = i / panels;
          const Panel panel = view.panels[i % panels];
          PackFilterPanel(*this, filter, {w + group * columns * depth, depth, columns, true}, panel,
                          scale.empty() ? nullptr : scale.data() + group * columns,
                          view.ValuesOf(group, panel));
        }
      });
}

void Conv::Infer(InferContext& ctx) const {
  const Filter filter(ctx, *this, /*transposed=*/false);
  const Shape& x = ctx.InputShape(kX);
  ConvProblem& problem = ctx.State<ConvProblem>() = filter.ProblemFor(x, *this);
  Shape padded(SpatialDims(x, window.order));
  const int rank = padded.rank();
  for (int i = 0; i < rank; ++i) {
    padded[i] = CheckedAdd(padded[i], zeros_before[i] + zeros_after[i]);
  }
  problem.geometry = window.Forward(padded.dims(), filter.kernel);
  for (int i = 0; i < rank; ++i) {
    WindowAxis& axis = problem.geometry.axes[kMaxSpatialRank - rank + i];
    axis.input -= zeros_before[i] + zeros_after[i];
    axis.pad_begin += zeros_before[i];
    axis.pad_end += zeros_after[i];
  }

  Shape y = ConvolvedShape(problem, window.order);
  ctx.SetFlops(ProductFlops(y.size(), filter.taps * filter.in_channels));
  if (ctx.input_count() > kResidual) {
    y = ShapeWithResidual(*this, y, ctx.InputShape(kResidual));
  }
  ctx.SetOutput(0, DType::kFloat, y);
}

void Conv::Run(OpContext& ctx) const {
  const std::span<float> own_y = ctx.Output<float>(0);
  if (own_y.empty()) return;
  // Y may take the residual's memory, and the residual may be X.
  const ChannelsLastInput x(ctx, kX, window.order, ctx.Input<float>(kX).data() == own_y.data());
  const ChannelsLastOutput y(ctx, window.order);
  kernels::Destination to = y.destination(bounds);
  if (ctx.input_count() <= kResidual) {
    Convolve(*this, ctx, x.data(), to);
  } else {
    const ConvProblem& problem = ctx.State<ConvProblem>();
    const ChannelsLastInput residual(ctx, kResidual, window.order);
    to.addend = residual.data();
    to.addend_stride = problem.out_channels;
    const bool same = ctx.InputShape(kResidual) == ConvolvedShape(problem, window.order);
    (same ? Convolve : ConvolveAndBroadcast)(*this, ctx, x.data(), to);
  }
  y.Commit();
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
      .With(Conv::DeclareTraits<Conv>)
      .States(ScaledChannels)
      .With(ConvolutionPorts<Conv>(
          "The weights, [M, C / group, kernel...] or [M, kernel..., C / group]."));
}

DOPPIO_OPERATOR(Conv)
    .Doc("Correlates a map of one to three spatial dimensions with M filters.")
    .Doc(
        "Constant 3x3 filters may run by Winograd's algorithm, which rounds differently and can "
        "turn a NaN or an infinity in X into NaN in outputs up to five pixels away.")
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
