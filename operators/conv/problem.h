#pragma once

#include <cstdint>

#include "doppio/operator.h"
#include "kernels/gemm/kernels.h"
#include "operators/conv/conv.h"

// The sizes, checks and layout changes that Conv and ConvTranspose share.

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
        .Traits(kStridedOutput);
  };
}

struct ConvProblem {
  int64_t batch = 0, in_channels = 0, out_channels = 0;
  WindowGeometry geometry;
};

// The dimensions of a convolution's weights. Throws if they do not suit the operator or the bias.
struct Filter {
  Filter(const CallContext& ctx, const Convolution& op, bool transposed);

  // Checks X against the weights. The geometry is left to the caller.
  ConvProblem ProblemFor(const Shape& x, const Convolution& op) const;

  Shape shape;
  std::span<const int64_t> kernel;  // Valid as long as the context.
  int64_t taps = 0, groups = 1;
  int64_t in_channels = 0, out_channels = 0;  // Of one group.
};

// An input's values in NHWC: its own, or a copy if it is NCHW or `must_copy`.
class ChannelsLastInput {
 public:
  ChannelsLastInput(const OpContext& ctx, int input, Order order, bool must_copy = false);
  const float* data() const { return data_; }

 private:
  Scratch<float> copy_;
  const float* data_;
};

// A place for output 0 in NHWC: its own memory, or if it is NCHW a copy that Commit moves there.
class ChannelsLastOutput {
 public:
  ChannelsLastOutput(const OpContext& ctx, Order order);
  kernels::Destination destination(Bounds bounds) const;
  void Commit() const;

 private:
  const OpContext& ctx_;
  const Order order_;
  Scratch<float> copy_;
};

}  // namespace doppio
