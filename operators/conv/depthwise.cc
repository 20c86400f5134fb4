#include <algorithm>

#include "kernels/conv/kernels.h"
#include "operators/conv/algorithms.h"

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

void ConvolveLines(const ConvProblem& problem, const float* x, const PackedView& weights,
                   const kernels::Destination& to, Range lines) {
  const WindowAxis& w = problem.geometry.width();
  const Range interior = Interior(w);
  const Scratch<Tap> taps(weights.depth);
  kernels::DepthwiseRun run{.x = x,
                            .x_step = std::min(w.stride, w.input) * problem.in_channels,
                            .channels = problem.in_channels,
                            .weights = weights.values,
                            .window_size = weights.depth,
                            .bias = weights.bias};
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    for (int64_t column = 0; column < w.output; column += run.pixels) {
      run.pixels = column == interior.begin ? std::max<int64_t>(interior.size(), 1) : 1;
      run.taps = {taps.data(), ListTaps(problem, line, column, taps.data())};
      run.to = to.At(line * w.output + column, 0);
      kernels::ConvolveDepthwiseRun(run);
    }
  }
}

bool IsCommon3x3(const WindowGeometry& geometry) {
  const auto& [d, h, w] = geometry.axes;
  return d == WindowAxis() && w.input > 0 && h.kernel == 3 && w.kernel == 3 && w.dilation == 1 &&
         w.stride <= 2;
}

void ConvolveLines3x3(const ConvProblem& problem, const float* x, const PackedView& weights,
                      const kernels::Destination& to, Range lines) {
  const WindowAxis &h = problem.geometry.height(), &w = problem.geometry.width();
  const int64_t line_size = w.input * problem.in_channels;
  const Scratch<float> zeros(line_size);
  bool zeroed = false;
  kernels::DepthwiseLine line{.inputs = w.input,
                              .outputs = w.output,
                              .stride = w.stride,
                              .pad = w.pad_begin,
                              .channels = problem.in_channels,
                              .weights = weights.values,
                              .bias = weights.bias};
  for (int64_t i = lines.begin; i < lines.end; ++i) {
    for (int tap = 0; tap < 3; ++tap) {
      const int64_t y = h.Start(i % h.output) + tap * h.dilation;
      const bool inside = y >= 0 && y < h.input;
      if (!inside && !std::exchange(zeroed, true)) std::ranges::fill(zeros.span(), 0.0f);
      line.lines[tap] = inside ? x + (i / h.output * h.input + y) * line_size : zeros.data();
    }
    line.to = to.At(i * w.output, 0);
    kernels::ConvolveDepthwiseLine(line);
  }
}

}  // namespace

void ConvolveDepthwise(const WorkContext& ctx, const ConvProblem& problem, const float* x,
                       const PackedView& weights, const kernels::Destination& to) {
  const int64_t width = problem.geometry.width().output;
  const auto convolve = IsCommon3x3(problem.geometry) ? ConvolveLines3x3 : ConvolveLines;
  ctx.ParallelFor(problem.batch * problem.geometry.output_size() / width,
                  GrainForBytes(8 * width * problem.in_channels),
                  [&](Range lines) { convolve(problem, x, weights, to, lines); });
}

}  // namespace doppio
