#include "kernels/gemm/product.h"
#include "operators/conv/problem.h"

namespace doppio {
namespace {

// The input that holds a part.
int InputOf(int part) { return part == 0 ? Conv::kX : Conv::kBias + part; }

}  // namespace

void ConvOfParts::Infer(InferContext& ctx) const {
  Shape x = ctx.InputShape(kX);
  for (int part = 1; InputOf(part) < ctx.input_count(); ++part) {
    const Shape& other = ctx.InputShape(InputOf(part));
    DOPPIO_CHECK(x.rank() == 4 && other.rank() == 4 && x.Slice(0, 3) == other.Slice(0, 3),
                 "the joined maps must be alike but for their channels, yet ",
                 Quoted(ctx.InputName(kX)), " has the shape ", ctx.InputShape(kX), " and ",
                 Quoted(ctx.InputName(InputOf(part))), " has ", other);
    x[3] = CheckedAdd(x[3], other[3]);
  }
  const Filter filter(ctx, *this, /*transposed=*/false);
  const Shape y = (ctx.State<ConvLayer>() = LayerFor(x, filter)).shape.OutputShape(y_order());
  ctx.SetFlops(ProductFlops(y.size(), filter.depth()));
  ctx.SetOutput(0, DType::kFloat, y);
}

void ConvOfParts::Run(OpContext& ctx) const {
  if (ctx.Output<float>(0).empty()) return;
  ConvLayer& layer = ctx.State<ConvLayer>();
  layer.filter = &ctx.Packed<FloatFilter>();
  const Scratch<ConvInput::Part> parts(ctx.input_count() - kBias);
  for (int i = 0; InputOf(i) < ctx.input_count(); ++i) {
    parts.data()[i] = {ctx.Input<float>(InputOf(i)).data(), ctx.InputShape(InputOf(i)).back()};
  }
  ConvInput x = InputMap(*this, nullptr, layer.shape);
  x.parts = parts.span();
  const OutputMap map(ctx, y_order());
  Convolve(&ctx, layer, x, map.Limited(bounds));
  map.Commit();
}

namespace {

DOPPIO_OPERATOR(ConvOfParts)
    .Doc("Conv of NHWC maps that it joins along their channels, and normalizes, as it reads them.")
    .Input("X", types::kFloat, "The first channels.")
    .Input("W", types::kFloat, "The weights.")
    .Input("b", types::kFloat, "The bias.")
    .Inputs("rest", types::kFloat, "The other channels.")
    .Output("Y", "The result.")
    .Packs("W")
    .Packs("b")
    .Traits(kStridedOutput | kFlushesSubnormals | kInternal);

}  // namespace
}  // namespace doppio
