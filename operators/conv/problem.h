#pragma once

#include <cstdint>
#include <span>

#include "doppio/operator.h"
#include "kernels/conv/convolve.h"
#include "operators/conv/conv.h"

// The ports, checks and maps that Conv and ConvTranspose share.

namespace doppio {

// Declares the ports, for `.With(...)`.
template <class Op>
auto ConvolutionPorts(const char* weights_doc) {
  return [weights_doc](const Declaration<Op>& op) {
    op.Input("X", types::kFloat, "The input, [N, C, spatial...] or [N, spatial..., C].")
        .Input("W", types::kFloat, weights_doc)
        .OptionalInput("b", types::kFloat, "The bias, [M].")
        .Output("Y", "The result, with M channels.")
        .Packs("W")
        .Packs("b")
        .Traits(kStridedOutput | kFlushesSubnormals);
  };
}

// The dimensions of a convolution's weights. Throws if they do not suit the operator or the bias.
struct Filter : FilterShape {
  Filter(const CallContext& ctx, const Convolution& op, bool transposed);
  // `bias` is null if there is none.
  Filter(const Shape& weights, const Shape* bias, const Convolution& op, bool transposed);

  // Throws if X does not suit the weights.
  void CheckInput(const Shape& x, Order order) const;

  Shape shape;
  std::span<const int64_t> kernel;  // Valid as long as the weights' shape.
};

// Empty if there is no bias.
std::span<const float> BiasOf(const PackContext& ctx);

// Output 0 as the kernels take it. They cannot leave gaps between the lines of an NCHW map, so
// where there are such they write a copy, which Commit moves there.
class OutputMap {
 public:
  OutputMap(const OpContext& ctx, Order order);
  ConvOutput Limited(Bounds bounds) const;
  void Commit() const;

 private:
  const OpContext& ctx_;
  const Order order_;
  Scratch<float> copy_;
};

// X as the kernels take it, with any normalization that the operator has absorbed.
ConvInput InputMap(const Conv& op, const float* values, const ConvShape& shape);

// Types output 0, given the shape of the convolution's result.
void SetOutputWithResidual(const Conv& op, const InferContext& ctx, Shape y);

// For a residual and a result of different shapes, which the kernels cannot add themselves.
void AddBroadcastResidual(const OpContext& ctx, const float* convolved, const Shape& own,
                          Bounds bounds);

// Fills output 0 by calling `convolve(ConvOutput)`, with the operator's residual and bounds.
template <class F>
void WriteOutput(const Conv& op, const OpContext& ctx, const ConvShape& shape, const F& convolve) {
  const Order order = op.y_order();
  const int64_t dense = order == Order::kNhwc ? shape.out_channels() : shape.geometry.output_size();
  const bool adds = ctx.input_count() > Conv::kResidual;
  if (adds && ctx.InputShape(Conv::kResidual) != shape.OutputShape(order)) {
    const Scratch<float> convolved(shape.out_pixels() * shape.out_channels());
    convolve(ConvOutput{order, {convolved.data(), dense}});
    return AddBroadcastResidual(ctx, convolved.data(), shape.OutputShape(order), op.bounds);
  }
  const OutputMap map(ctx, order);
  ConvOutput y = map.Limited(op.bounds);
  if (adds) y.to.addend = ctx.Input<float>(Conv::kResidual).data(), y.to.addend_stride = dense;
  convolve(y);
  map.Commit();
}

}  // namespace doppio
