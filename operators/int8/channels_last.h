#pragma once

#include <cstdint>

#include "doppio/operator.h"
#include "kernels/common/window.h"

namespace doppio {

// Transposes each of `count` matrices of `rows` by `columns` codes.
void TransposeMatrices(const WorkContext& ctx, const uint8_t* x, int64_t count, int64_t rows,
                       int64_t columns, uint8_t* y);

// Calls `compute(x, y)` with the codes of input 0 and output 0 in NHWC order, unless the output is
// empty.
template <class F>
void WithChannelsLast(const OpContext& ctx, Order order, const F& compute) {
  const std::span<const uint8_t> x = ctx.Input<uint8_t>(0);
  const std::span<uint8_t> y = ctx.Output<uint8_t>(0);
  if (y.empty()) return;
  if (order == Order::kNhwc) return compute(x.data(), y.data());
  const Shape& in = ctx.InputShape(0);
  const Shape& out = ctx.OutputShape(0);
  const Scratch<uint8_t> x_last(std::ssize(x));
  const Scratch<uint8_t> y_last(std::ssize(y));
  TransposeMatrices(ctx, x.data(), in[0], in[1], in.ProductFrom(2), x_last.data());
  compute(x_last.data(), y_last.data());
  TransposeMatrices(ctx, y_last.data(), out[0], out.ProductFrom(2), out[1], y.data());
}

}  // namespace doppio
