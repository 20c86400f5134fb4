#include "operators/standard/attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/cpu/tuning.h"
#include "kernels/common/grains.h"
#include "kernels/elementwise/kernels.h"
#include "kernels/gemm/product.h"
#include "kernels/reduce/kernels.h"
#include "operators/shape/strided_copy.h"

namespace doppio {
namespace {

using kernels::ElementFunction;

// A batch of matrices in the last two axes of a tensor that may be transposed or broadcast.
struct Stack {
  Shape shape, strides;

  Stack() = default;
  // With as many axes of size 1 in front as it takes to have `rank`.
  Stack(const Shape& given, const std::vector<int64_t>& axes, int rank) {
    const Shape dense = StridesOf(given);
    for (int i = given.rank() - rank; i < given.rank(); ++i) {
      const int axis = i < 0 || axes.empty() ? i : static_cast<int>(axes[i]);
      shape.Append(i < 0 ? 1 : given[axis]);
      strides.Append(i < 0 ? 0 : dense[axis]);
    }
  }
  int64_t rows() const { return shape[shape.rank() - 2]; }
  int64_t columns() const { return shape.back(); }
  int64_t row_stride() const { return rows() == 1 ? 0 : strides[shape.rank() - 2]; }
  bool HasDenseRows() const { return columns() == 1 || strides.back() == 1; }
  void Transpose() {
    const int last = shape.rank() - 1;
    std::swap(shape[last - 1], shape[last]);
    std::swap(strides[last - 1], strides[last]);
  }
  // The offset of the matrix that belongs to place `i` of the batch of `whole`.
  int64_t Offset(int64_t i, const Shape& whole) const {
    int64_t offset = 0;
    for (int axis = shape.rank() - 3; axis >= 0; i /= whole[axis--]) {
      if (shape[axis] != 1) offset += i % whole[axis] * strides[axis];
    }
    return offset;
  }
};

struct Layout {
  Stack q, k, v, y, mask;  // K and V are seen so that their rows are dense.
  Shape scores;
  std::vector<int64_t> y_axes;  // Undoes the transposition of the result.
  bool k_transposed = false, v_transposed = false;
  int64_t block = 0, blocks = 0;  // The queries in a block, and the blocks of one matrix.
};

void CopyRows(const float* from, int64_t from_stride, int64_t rows, int64_t width, float* to,
              int64_t to_stride) {
  for (int64_t i = 0; i < rows; ++i) std::copy_n(from + i * from_stride, width, to + i * to_stride);
}

// One matrix as a right factor. It is copied to `room` unless it is dense where it is.
MatrixView RightFactor(const float* matrix, const Stack& stack, bool transposed, float* room) {
  const int64_t rows = stack.rows(), columns = stack.columns();
  if (rows > 1 && stack.row_stride() != columns) {
    CopyRows(matrix, stack.row_stride(), rows, columns, room, columns);
    matrix = room;
  }
  return {matrix, transposed ? columns : rows, transposed ? rows : columns, transposed};
}

void ApplyMask(const FusedAttention& op, const OpContext& ctx, int64_t matrix, Range rows,
               float* scores) {
  const Layout& layout = ctx.State<Layout>();
  const int64_t keys = layout.scores.back();
  const bool adds = op.mask == FusedAttention::Mask::kAdded;
  const kernels::ElementKernel kernel = kernels::FindArithmetic(
      adds ? ElementFunction::kAdd : ElementFunction::kSelect, DType::kFloat);
  const Scratch<float> fills(adds ? 0 : keys);
  std::ranges::fill(fills.span(), op.fill);
  const int64_t first = layout.mask.Offset(matrix, layout.scores);
  for (int64_t row = rows.begin; row < rows.end; ++row, scores += keys) {
    const int64_t at = first + row * layout.mask.row_stride();
    if (adds) {
      kernel(scores, ctx.Input<float>(op.mask_input).data() + at, nullptr, scores, keys, {});
    } else {
      const bool where_true = op.mask == FusedAttention::Mask::kFillsWhereTrue;
      kernel(where_true ? fills.data() : scores, where_true ? scores : fills.data(),
             ctx.Input<bool>(op.mask_input).data() + at, scores, keys, {});
    }
  }
}

void Attend(const FusedAttention& op, const OpContext& ctx, float scale, Range tasks) {
  const Layout& layout = ctx.State<Layout>();
  const int64_t depth = layout.q.columns(), keys = layout.scores.back(), width = layout.y.columns();
  const Scratch<float> k_room(depth * keys), v_room(keys * width);
  const Scratch<float> queries(layout.block * depth), scores(layout.block * keys),
      results(layout.block * width);
  const kernels::ElementKernel multiply =
      kernels::FindArithmetic(ElementFunction::kScale, DType::kFloat);
  MatrixView k, v;
  for (int64_t task = tasks.begin; task < tasks.end; ++task) {
    const int64_t matrix = task / layout.blocks, first = task % layout.blocks * layout.block;
    const int64_t rows = std::min(layout.block, layout.y.rows() - first);
    const auto input = [&](int i, const Stack& stack) {
      return ctx.Input<float>(i).data() + stack.Offset(matrix, layout.scores);
    };
    if (task == tasks.begin || first == 0) {
      k = RightFactor(input(1, layout.k), layout.k, layout.k_transposed, k_room.data());
      v = RightFactor(input(2, layout.v), layout.v, layout.v_transposed, v_room.data());
    }
    CopyRows(input(0, layout.q) + first * layout.q.row_stride(), layout.q.row_stride(), rows, depth,
             queries.data(), depth);
    multiply(queries.data(), nullptr, nullptr, queries.data(), rows * depth, {.alpha = scale});
    MultiplyOnce(ctx, {queries.data(), rows, depth}, k, scores.data());
    if (op.mask != FusedAttention::Mask::kNone)
      ApplyMask(op, ctx, matrix, {first, first + rows}, scores.data());
    kernels::SoftmaxRows(scores.span().first(rows * keys), keys, scores.data());
    for (int64_t row = 0; op.zeros_for_nan && row < rows; ++row) {
      // A softmax that has one NaN has nothing else.
      if (std::isnan(scores.data()[row * keys]))
        std::fill_n(scores.data() + row * keys, keys, 0.0F);
    }
    MultiplyOnce(ctx, {scores.data(), rows, keys}, v, results.data());
    float* const y = ctx.Output<float>(0).data() + layout.y.Offset(matrix, layout.scores);
    CopyRows(results.data(), width, rows, width, y + first * layout.y.row_stride(),
             layout.y.row_stride());
  }
}

}  // namespace

void FusedAttention::Infer(InferContext& ctx) const {
  Layout& layout = ctx.State<Layout>();
  const Shape &scores = layout.scores = ctx.PartOutput(softmax_part).shape,
              &y = ctx.OutputType(0).shape;
  const int rank = scores.rank();
  bool fits = rank >= 2 && y.rank() == rank && y.size() > 0 && scores.size() > 0 &&
              scores.Axis(softmax_axis) == rank - 1;
  for (int i = 0; i < 3; ++i)
    fits = fits && ctx.InputShape(i).rank() >= 2 && ctx.InputShape(i).size() > 0;
  for (const Factor& factor : factors) fits = fits && ctx.InputShape(factor.input).size() == 1;
  if (!fits) return ctx.Decline();

  layout.q = Stack(ctx.InputShape(0), q_axes, rank);
  layout.k = Stack(ctx.InputShape(1), k_axes, rank);
  layout.v = Stack(ctx.InputShape(2), v_axes, rank);
  std::vector<int64_t>& inverse = layout.y_axes;
  inverse.resize(y_axes.size());
  for (size_t i = 0; i < y_axes.size(); ++i) inverse[y_axes[i]] = static_cast<int64_t>(i);
  layout.y = Stack(y, inverse, rank);
  if (k_by_rows) layout.k.Transpose();
  const int64_t queries = scores[rank - 2], keys = scores.back();
  // The mask may be broadcast over the scores, but not they over it, nor over V's batch.
  fits = layout.q.rows() == queries && layout.k.columns() == keys &&
         layout.y.shape.Slice(0, rank - 1) == scores.Slice(0, rank - 1);
  if (mask != Mask::kNone) {
    layout.mask = Stack(ctx.InputShape(mask_input), {}, rank);
    fits = fits && layout.mask.columns() == keys;
  }
  layout.k_transposed = !layout.k.HasDenseRows();
  layout.v_transposed = !layout.v.HasDenseRows();
  if (layout.k_transposed) layout.k.Transpose();
  if (layout.v_transposed) layout.v.Transpose();
  if (!fits || !layout.q.HasDenseRows() || !layout.k.HasDenseRows() || !layout.v.HasDenseRows() ||
      !layout.y.HasDenseRows()) {
    return ctx.Decline();
  }
  // With fewer queries than this in a block, packing K and V for it would take much of the time.
  constexpr int64_t kLeastBlock = 48;
  const int64_t in_cache =
      cpu::ThisTuning().l2_tile_bytes / (keys * static_cast<int64_t>(sizeof(float)));
  layout.block = DivideUp(queries, DivideUp(queries, std::max(in_cache, kLeastBlock)));
  layout.blocks = DivideUp(queries, layout.block);
}

void FusedAttention::Run(OpContext& ctx) const {
  const Layout& layout = ctx.State<Layout>();
  float whole_scale = scale;
  for (const Factor& factor : factors) {
    const float value = ctx.Input<float>(factor.input)[0];
    whole_scale *= factor.divides ? 1 / value : value;
  }
  const double flops =
      ProductFlops(layout.block * layout.scores.back(), layout.q.columns() + layout.y.columns());
  ctx.ParallelFor(layout.scores.Product(0, layout.scores.rank() - 2) * layout.blocks,
                  GrainForFlops(static_cast<int64_t>(std::min(flops, 1e9))),
                  [&](Range tasks) { Attend(*this, ctx, whole_scale, tasks); });
}

namespace {

DOPPIO_OPERATOR(FusedAttention)
    .Doc("Scaled dot-product attention with a mask.")
    .Inputs("X", types::kAnything, "Q, K and V, and then the parts' other inputs.")
    .Output("Y", "The last part's output.")
    .Traits(kInternal | kFlushesSubnormals);

}  // namespace
}  // namespace doppio
