// How a Conv, alone or in a chain, reads its input, adds its residual and writes its output.

#include <algorithm>

#include "operators/conv/problem.h"

namespace doppio {
namespace {

// The offset of the row (the last axis) of `part` that is broadcast to a row of `whole`.
int64_t BroadcastOffset(int64_t row, const Shape& whole, const Shape& part) {
  int64_t offset = 0;
  for (int axis = whole.rank() - 2; axis >= 0; row /= whole[axis--]) {
    if (part[axis] != 1) offset += row % whole[axis] * part.ProductFrom(axis + 1);
  }
  return offset;
}

}  // namespace

ConvInput InputMap(const Conv& op, const float* values, const ConvShape& shape) {
  ConvInput x =
      ConvInput::Dense(values, op.x_order(), shape.in_channels(), shape.geometry.input_size());
  if (!op.input_scale.empty()) {
    x.scale = op.input_scale.data();
    x.shift = op.input_shift.data();
    x.bounds = op.input_bounds;
  }
  return x;
}

void SetOutputWithResidual(const Conv& op, const InferContext& ctx, Shape y) {
  if (ctx.input_count() > Conv::kResidual) {
    const Shape& residual = ctx.InputShape(Conv::kResidual);
    bool fits = y.rank() == residual.rank();
    for (int i = 0; fits && i < y.rank(); ++i) {
      fits = y[i] == residual[i] || (op.residual_broadcasts && (y[i] == 1 || residual[i] == 1));
    }
    DOPPIO_CHECK(fits, "cannot add the shape ", residual, " to the convolution's result of shape ",
                 y);
    for (int i = 0; i < y.rank(); ++i) y[i] = y[i] == 1 ? residual[i] : y[i];
  }
  ctx.SetOutput(0, DType::kFloat, y);
}

void AddBroadcastResidual(const OpContext& ctx, const float* convolved, const Shape& own,
                          Bounds bounds) {
  const Shape &other = ctx.InputShape(Conv::kResidual), &whole = ctx.OutputShape(0);
  ctx.ParallelFor(whole.size() / whole.back(), GrainForBytes(12 * whole.back()), [&](Range part) {
    for (int64_t row = part.begin; row < part.end; ++row) {
      const float* a = convolved + BroadcastOffset(row, whole, own);
      const float* b =
          ctx.Input<float>(Conv::kResidual).data() + BroadcastOffset(row, whole, other);
      float* y = ctx.Output<float>(0).data() + row * ctx.OutputRowStride();
      for (int64_t i = 0; i < whole.back(); ++i) {
        const float sum = a[std::min(i, own.back() - 1)] + b[std::min(i, other.back() - 1)];
        y[i] = std::min(std::max(sum, bounds.low), bounds.high);
      }
    }
  });
}

}  // namespace doppio
