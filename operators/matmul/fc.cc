#include "doppio/operator.h"
#include "doppio/traits.h"
#include "kernels/gemm/product.h"
#include "operators/common/int8_traits.h"

namespace doppio {
namespace {

struct FC {
  bool outputs_first = true;  // Whether W is [N, K] rather than [K, N].
  int64_t axis = 1, axis_w = 1;
  Bounds bounds{};

  // W as the right factor, without its values.
  MatrixView Weights(const CallContext& ctx) const {
    const Shape& w = ctx.InputShape(1);
    const int split = w.Axis(axis_w);
    const int64_t outer = w.Product(0, split), inner = w.ProductFrom(split);
    const MatrixView matrix{nullptr, outputs_first ? inner : outer, outputs_first ? outer : inner,
                            outputs_first};
    const Shape& b = ctx.InputShape(2);
    DOPPIO_CHECK(b.rank() == 1 && b[0] == matrix.columns, "W of shape ", w, " has ", matrix.columns,
                 " outputs, so b must have the shape [", matrix.columns, "], but it has ", b);
    return matrix;
  }

  void Pack(PackContext& ctx) const {
    MatrixView w = Weights(ctx);
    w.data = ctx.Input<float>(1).data();
    auto& packed = ctx.Packed<PackedMatrix>();
    packed.Pack(ctx, w);
    packed.SetBias(ctx.Input<float>(2));
  }

  void Infer(InferContext& ctx) const {
    const MatrixView w = Weights(ctx);
    const Shape& x = ctx.InputShape(0);
    const int split = x.Axis(axis);
    DOPPIO_CHECK(x.ProductFrom(split) == w.depth, "X of shape ", x, " has ", x.ProductFrom(split),
                 " columns but W of shape ", ctx.InputShape(1), " has ", w.depth);
    Shape y = x.Slice(0, split);
    ctx.State<int64_t>() = y.size();
    y.Append(w.columns);
    ctx.SetOutput(0, DType::kFloat, y);
    ctx.SetFlops(ProductFlops(y.size(), w.depth));
  }

  void Run(OpContext& ctx) const {
    const PackedView& w = ctx.Packed<PackedMatrix>().view();
    MultiplyDense(ctx, ctx.Input<float>(0).data(), ctx.State<int64_t>(), false, w,
                  {ctx.Output<float>(0).data(), ctx.OutputRowStride(), bounds});
  }
};

auto FullyConnected(const char* weights_doc) {
  return [weights_doc](const Declaration<FC>& op) {
    op.Arg("axis", &FC::axis, "X's dimensions before this axis make its M rows, the others its K.")
        .Arg("axis_w", &FC::axis_w, "W's dimensions before this axis make its rows.")
        .IgnoredArg("float16_compute")
        .Input("X", types::kFloat, "The input, read as a matrix [M, K].")
        .Input("W", types::kFloat, weights_doc)
        .Input("b", types::kFloat, "The bias, of shape [N].")
        .Output("Y", "X's dimensions before `axis`, followed by N.")
        .Packs("W")
        .Packs("b")
        .Traits(kStridedOutput | kFlushesSubnormals)
        .States([](FC& fc) { return traits::ClampsTo(fc.bounds.low, fc.bounds.high); })
        .States([](const FC& fc) -> std::optional<traits::MatrixProduct> {
          if (fc.axis_w != 1) return std::nullopt;
          return {{fc.axis, fc.outputs_first, /*flattens=*/true}};
        });
  };
}

DOPPIO_OPERATOR(FC)
    .Doc("A fully connected layer: Y = X * transpose(W) + b.")
    .With(FullyConnected("The weights, read as a matrix [N, K]."));

DOPPIO_OPERATOR_AS(FCTransposed, FC{.outputs_first = false})
    .Doc("A fully connected layer whose weights are stored transposed: Y = X * W + b.")
    .With(FullyConnected("The weights, read as a matrix [K, N]."));

}  // namespace
}  // namespace doppio
