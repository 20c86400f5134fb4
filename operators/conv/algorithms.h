#pragma once

#include "kernels/gemm/packed_matrix.h"
#include "operators/conv/problem.h"

// The ways to convolve NHWC maps. Each takes a dense, non-empty batch `x`, and a destination with a
// row for each output pixel. The packed weights have a column for each output channel, and their
// rows run through the input channels of one tap after another.

namespace doppio {

// Any convolution, as a product whose left factor is read straight from the windows.
void ConvolveDirectly(const WorkContext& ctx, const ConvProblem& problem, const float* x,
                      const PackedView& weights, const kernels::Destination& to);

// One input and one output channel per group. The weights are one group of narrow panels.
void ConvolveDepthwise(const WorkContext& ctx, const ConvProblem& problem, const float* x,
                       const PackedView& weights, const kernels::Destination& to);

// Winograd's F(tile x tile, 3 x 3), for a tile of 2 or 4 and one group in two dimensions, without
// stride or dilation. The weights have gone through TransformWinogradWeights. There are at least
// kWinogradChannelUnit input channels, and the output channels are a multiple of it.
inline constexpr int64_t kWinogradChannelUnit = 16;
void ConvolveByWinograd(const WorkContext& ctx, const ConvProblem& problem, int tile,
                        const float* x, const PackedView& weights, const kernels::Destination& to);

}  // namespace doppio
