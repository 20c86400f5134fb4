#include <algorithm>

#include "operators/conv/algorithms.h"
#include "operators/conv/kernels.h"

namespace doppio {
namespace {

using Tap = kernels::DepthwiseRun::Tap;

// Lists the taps of an output pixel's window that lie inside the map, and returns their count.
size_t ListTaps(const ConvProblem& problem, int64_t line, int64_t column, Tap* taps) {
  const auto& [d, h, w] = problem.geometry.axes;
  const int64_t plane = line / h.output, image = plane / d.output;
  const int64_t front = d.Start(plane % d.output), top = h.Start(line % h.output);
  size_t count = 0;
  for (int64_t i = 0, z = front; i < d.kernel; ++i, z += d.dilation) {
    for (int64_t j = 0, y = top; j < h.kernel; ++j, y += h.dilation) {
      if (z < 0 || z >= d.input || y < 0 || y >= h.input) continue;
      const int64_t first = ((image * d.input + z) * h.input + y) * w.input;
      for (int64_t k = 0, x = w.Start(column); k < w.kernel; ++k, x += w.dilation) {
        if (x < 0 || x >= w.input) continue;
        taps[count++] = {(first + x) * problem.in_channels, (i * h.kernel + j) * w.kernel + k};
      }
    }
  }
  return count;
}

// The outputs whose windows have no tap in this axis's padding.
Range Interior(const WindowAxis& axis) {
  const int64_t room = axis.input + axis.pad_begin - (axis.kernel - 1) * axis.dilation;
  return {DivideUp(std::max<int64_t>(axis.pad_begin, 0), axis.stride),
          std::min(DivideUp(std::max<int64_t>(room, 0), axis.stride), axis.output)};
}

}  // namespace

void ConvolveDepthwise(const WorkContext& ctx, const ConvProblem& problem, const float* x,
                       const PackedView& weights, const kernels::Destination& to) {
  const WindowAxis& w = problem.geometry.width();
  const Range interior = Interior(w);
  const int64_t lines = problem.batch * problem.geometry.output_size() / w.output;
  const int64_t grain = GrainForBytes(8 * w.output * problem.in_channels);
  ctx.ParallelFor(lines, grain, [&](Range part) {
    const Scratch<Tap> taps(weights.depth);
    kernels::DepthwiseRun run{.x = x,
                              .x_step = std::min(w.stride, w.input) * problem.in_channels,
                              .channels = problem.in_channels,
                              .weights = weights.values,
                              .window_size = weights.depth,
                              .bias = weights.bias};
    for (int64_t line = part.begin; line < part.end; ++line) {
      for (int64_t column = 0; column < w.output; column += run.pixels) {
        run.pixels = column == interior.begin ? std::max<int64_t>(interior.size(), 1) : 1;
        run.taps = {taps.data(), ListTaps(problem, line, column, taps.data())};
        run.to = to.At(line * w.output + column, 0);
        kernels::ConvolveDepthwiseRun(run);
      }
    }
  });
}

}  // namespace doppio
