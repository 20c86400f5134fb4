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

  // Throws if X does not suit the weights.
  void CheckInput(const Shape& x, Order order) const;

  Shape shape;
  std::span<const int64_t> kernel;  // Valid as long as the context.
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

}  // namespace doppio
