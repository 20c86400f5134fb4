#include "doppio/graph.h"
#include "doppio/operator.h"
#include "kernels/gemm/product.h"
#include "operators/common/int8_traits.h"

namespace doppio {
namespace {

// A tensor split at an axis and perhaps transposed, as a matrix without its values.
MatrixView AsMatrix(const Shape& shape, int64_t axis, bool transposed) {
  const int split = shape.Axis(axis);
  const int64_t outer = shape.Product(0, split), inner = shape.ProductFrom(split);
  return {nullptr, transposed ? inner : outer, transposed ? outer : inner, transposed};
}

struct MatMul {
  int64_t axis_a = 1, axis_b = 1;
  bool trans_a = false, trans_b = false;

  void Pack(PackContext& ctx) const {
    MatrixView b = AsMatrix(ctx.InputShape(1), axis_b, trans_b);
    b.data = ctx.Input<float>(1).data();
    ctx.Packed<PackedMatrix>().Pack(ctx, b);
  }

  void Infer(InferContext& ctx) const {
    const MatrixView a = AsMatrix(ctx.InputShape(0), axis_a, trans_a);
    const MatrixView b = AsMatrix(ctx.InputShape(1), axis_b, trans_b);
    DOPPIO_CHECK(a.columns == b.depth, "A of shape ", ctx.InputShape(0), " gives a factor of ",
                 a.columns, " columns but B of shape ", ctx.InputShape(1), " gives one of ",
                 b.depth, " rows");
    const int64_t rows = ctx.State<int64_t>() = a.depth;
    Shape y{rows, b.columns};
    if (ctx.input_count() == 3) {
      y = ctx.InputShape(2);
      DOPPIO_CHECK(y.size() == CheckedMultiply(rows, b.columns), "the product of ", rows, " by ",
                   b.columns, " values cannot take the shape ", y, " of the third input");
    }
    ctx.SetOutput(0, DType::kFloat, y);
    ctx.SetFlops(ProductFlops(y.size(), b.depth));
  }

  void Run(OpContext& ctx) const {
    const PackedView& b = ctx.Packed<PackedMatrix>().view();
    MultiplyDense(ctx, ctx.Input<float>(0).data(), ctx.State<int64_t>(), trans_a, b,
                  {ctx.Output<float>(0).data(), b.panels.columns()});
  }
};

DOPPIO_OPERATOR(MatMul)
    .Doc("The matrix product Y = A * B.")
    .Arg("axis_a", &MatMul::axis_a, "A's dimensions before this axis make its rows.")
    .Arg("axis_b", &MatMul::axis_b, "B's dimensions before this axis make its rows.")
    .Arg("trans_a", &MatMul::trans_a, "Whether to transpose A first.")
    .Arg("trans_b", &MatMul::trans_b, "Whether to transpose B first.")
    .Input("A", types::kFloat, "The left factor, [M, K] after any transposition.")
    .Input("B", types::kFloat, "The right factor, [K, N] after any transposition.")
    .OptionalInput("like", types::kTensor, "A tensor of M * N elements whose shape Y takes.")
    .Output("Y", "The product, [M, N].")
    .Packs("B")
    .Traits(kFlushesSubnormals)
    .States([](const MatMul& op, const Node& node) -> std::optional<traits::MatrixProduct> {
      if (op.trans_a || op.axis_a != 1 || op.axis_b != 1 || node.inputs.size() > 2)
        return std::nullopt;
      return {{1, op.trans_b, /*flattens=*/true}};
    });

}  // namespace
}  // namespace doppio
