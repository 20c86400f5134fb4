#pragma once

#include <cstdint>

#include "doppio/operator.h"
#include "kernels/common/window.h"
#include "kernels/transpose/transpose.h"

namespace doppio {

// Transposes each of `count` matrices of `rows` by `columns` elements.
template <class T>
void TransposeMatrices(const WorkContext& ctx, const T* x, int64_t count, int64_t rows,
                       int64_t columns, T* y) {
  const int64_t size = rows * columns;
  ctx.ParallelFor(count, GrainForBytes(8 * size), [&](Range part) {
    for (int64_t i = part.begin; i < part.end; ++i) {
      kernels::TransposeMatrix(x + i * size, columns, rows, columns, y + i * size, rows);
    }
  });
}

// Calls `compute(x, y)` with the codes of input 0 and the elements of output 0 in NHWC order,
// unless the output is empty.
template <class T = uint8_t, class F>
void WithChannelsLast(const OpContext& ctx, Order order, const F& compute) {
  const std::span<const uint8_t> x = ctx.Input<uint8_t>(0);
  const std::span<T> y = ctx.Output<T>(0);
  if (y.empty()) return;
  if (order == Order::kNhwc) return compute(x.data(), y.data());
  const Shape& in = ctx.InputShape(0);
  const Shape& out = ctx.OutputShape(0);
  const Scratch<uint8_t> x_last(std::ssize(x));
  const Scratch<T> y_last(std::ssize(y));
  TransposeMatrices(ctx, x.data(), in[0], in[1], in.ProductFrom(2), x_last.data());
  compute(x_last.data(), y_last.data());
  TransposeMatrices(ctx, y_last.data(), out[0], out.ProductFrom(2), out[1], y.data());
}

}  // namespace doppio
