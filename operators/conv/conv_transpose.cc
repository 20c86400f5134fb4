#include "kernels/conv/transposed.h"
#include "kernels/gemm/product.h"
#include "operators/conv/problem.h"

namespace doppio {

void ConvTranspose::Pack(PackContext& ctx) const {
  const Filter filter(ctx, *this, /*transposed=*/true);
  // The window over a single pixel has the kernel and the strides.
  Window unpadded;
  unpadded.stride = window.stride;
  const Shape one_pixel = Shape{1, 1, 1}.Slice(0, static_cast<int>(filter.kernel.size()));
  ctx.Packed<PackedTransposedFilter>().Pack(
      ctx, filter, unpadded.Transposed(one_pixel.dims(), filter.kernel),
      ctx.Input<float>(kWeights).data(), weights_order == Order::kNchw, BiasOf(ctx));
}

void ConvTranspose::Infer(InferContext& ctx) const {
  const Filter filter(ctx, *this, /*transposed=*/true);
  const Shape& x = ctx.InputShape(kX);
  filter.CheckInput(x, x_order());
  const ConvShape shape{x[0], filter, window.Transposed(SpatialDims(x, x_order()), filter.kernel)};
  const Shape y = shape.geometry.OutputShape(shape.batch, shape.out_channels(), y_order());
  ctx.SetOutput(0, DType::kFloat, y);
  ctx.SetFlops(ProductFlops(x.size(), filter.taps * filter.outputs));
  if (y.size() == 0) return;
  ctx.State<TransposedConvolution>().Plan(shape, {x_order(), y_order(), constant_bytes});
}

void ConvTranspose::Run(OpContext& ctx) const {
  if (ctx.Output<float>(0).empty()) return;
  const Shape& x = ctx.InputShape(kX);
  const int64_t channels = Channels(x, x_order());
  const OutputMap map(ctx, y_order());
  ctx.State<TransposedConvolution>().Compute(
      ctx, ctx.Packed<PackedTransposedFilter>(),
      ConvInput::Dense(ctx.Input<float>(kX).data(), x_order(), channels,
                       x.ProductFrom(1) / channels),
      map.Limited(bounds));
  map.Commit();
}

namespace {

DOPPIO_OPERATOR(ConvTranspose)
    .Doc(
        "The transpose of Conv: each input pixel adds its multiple of the filters to a window of "
        "the output. The padding is cut off the result.")
    .With(&ConvTranspose::window, Window::DeclareTransposedConvolution)
    .With(Convolution::DeclareTraits<ConvTranspose>)
    .With(ConvolutionPorts<ConvTranspose>(
        "The weights, [C, M / group, kernel...] or [C, kernel..., M / group]."));

}  // namespace
}  // namespace doppio
