#include <algorithm>

#include "doppio/operator.h"
#include "operators/matmul/product.h"

namespace doppio {
namespace {

// A stack of matrices. A vector is one row on the left of a product and one column on the right.
struct Stack {
  Shape batch;
  int64_t outer = 1, depth = 0;  // The dimension that the product keeps, and the one that it sums.

  Stack() = default;
  Stack(const char* name, const Shape& shape, bool depth_is_last) {
    const int rank = shape.rank();
    DOPPIO_CHECK(rank > 0, name, " must have at least one dimension, but it is a scalar");
    depth = shape[rank == 1 || depth_is_last ? rank - 1 : rank - 2];
    if (rank == 1) return;
    outer = shape[depth_is_last ? rank - 2 : rank - 1];
    batch = shape.Slice(0, rank - 2);
  }

  // The size of the batch's axis `back`, counted from the last.
  int64_t BatchDim(int back) const {
    return back < batch.rank() ? batch[batch.rank() - 1 - back] : 1;
  }

  // The matrix that is broadcast to place `i` of the batch `whole`.
  int64_t IndexFor(int64_t i, const Shape& whole) const {
    if (batch == whole) return i;
    int64_t index = 0, stride = 1;
    for (int back = 0; back < batch.rank(); ++back) {
      const int64_t dim = whole[whole.rank() - 1 - back];
      if (BatchDim(back) != 1) index += i % dim * stride;
      stride *= BatchDim(back);
      i /= dim;
    }
    return index;
  }
};

struct BatchMatMul {
  bool trans_a = false, trans_b = false, broadcast = false;

  struct Layout {
    Stack a, b;
    Shape batch;
  };

  void Infer(InferContext& ctx) const {
    const Shape &a_shape = ctx.InputShape(0), &b_shape = ctx.InputShape(1);
    auto& [a, b, batch] = ctx.State<Layout>();
    a = Stack("A", a_shape, !trans_a);
    b = Stack("B", b_shape, trans_b);
    DOPPIO_CHECK(a.depth == b.depth, "A of shape ", a_shape, " gives factors of ", a.depth,
                 " columns but B of shape ", b_shape, " gives factors of ", b.depth, " rows");
    const bool has_vector = a_shape.rank() == 1 || b_shape.rank() == 1;
    batch = {};
    for (int back = std::max(a.batch.rank(), b.batch.rank()) - 1; back >= 0; --back) {
      const int64_t a_dim = a.BatchDim(back), b_dim = b.BatchDim(back);
      DOPPIO_CHECK(a_dim == b_dim || a_dim == 1 || b_dim == 1, "the batch dimensions of A ",
                   a_shape, " and B ", b_shape, " cannot be broadcast together");
      DOPPIO_CHECK(a_dim == b_dim || broadcast || has_vector, "the batch dimensions of A ", a_shape,
                   " and B ", b_shape, " differ, which needs broadcast=1");
      batch.Append(a_dim == 1 ? b_dim : a_dim);
    }
    Shape y = batch;
    if (a_shape.rank() > 1) y.Append(a.outer);
    if (b_shape.rank() > 1 || y.rank() == 0) y.Append(b.outer);
    ctx.SetOutput(0, DType::kFloat, y);
    ctx.SetFlops(ProductFlops(y.size(), a.depth));
  }

  void Run(OpContext& ctx) const {
    if (ctx.Output<float>(0).empty()) return;
    const Layout& layout = ctx.State<Layout>();
    const int64_t count = layout.batch.size();
    if (layout.b.batch.size() == 1 && !trans_a) {
      // With one B for all, the matrices of A are the rows of one tall matrix.
      return MultiplyEach(ctx, {0, 1}, count * layout.a.outer);
    }
    const double flops = ProductFlops(layout.a.outer * layout.b.outer, layout.a.depth);
    ctx.ParallelFor(count, GrainForFlops(static_cast<int64_t>(std::min(flops, 1e9))),
                    [&](Range part) { MultiplyEach(ctx, part, layout.a.outer); });
  }

  void MultiplyEach(const OpContext& ctx, Range part, int64_t rows) const {
    const auto& [a, b, batch] = ctx.State<Layout>();
    const float *a_values = ctx.Input<float>(0).data(), *b_values = ctx.Input<float>(1).data();
    float* y = ctx.Output<float>(0).data();
    PackedView packed{.panels = Panels(b.outer), .depth = b.depth};
    const Scratch<float> values(packed.size());
    packed.values = values.data();
    int64_t packed_index = -1;
    for (int64_t i = part.begin; i < part.end; ++i) {
      if (const int64_t index = b.IndexFor(i, batch); index != packed_index) {
        PackGroup(ctx, {b_values + index * b.depth * b.outer, b.depth, b.outer, trans_b}, packed);
        packed_index = index;
      }
      MultiplyDense(ctx, a_values + a.IndexFor(i, batch) * rows * a.depth, rows, trans_a, packed,
                    {y + i * rows * b.outer, b.outer});
    }
  }
};

DOPPIO_OPERATOR(BatchMatMul)
    .Doc("Multiplies the matrices in the last two dimensions of A and B, pair by pair.")
    .Doc(
        "An input of one dimension is a vector, as in numpy.matmul; two vectors give the shape "
        "[1].")
    .Arg("trans_a", &BatchMatMul::trans_a, "Whether to transpose each matrix of A first.")
    .Arg("trans_b", &BatchMatMul::trans_b, "Whether to transpose each matrix of B first.")
    .Arg("broadcast", &BatchMatMul::broadcast, "Whether to broadcast the other dimensions.")
    .Input("A", types::kFloat, "The left factors, [..., M, K] after any transposition.")
    .Input("B", types::kFloat, "The right factors, [..., K, N] after any transposition.")
    .Output("Y", "The products, [..., M, N].");

}  // namespace
}  // namespace doppio
