#include <algorithm>
#include <array>
#include <utility>

#include "kernels/conv/algorithm.h"

namespace doppio {
namespace {

using Tap = kernels::DepthwiseRun::Tap;

// Lists the taps of an output pixel's window that lie inside the map, and returns their count.
size_t ListTaps(const ConvShape& shape, int64_t line, int64_t column, Tap* taps) {
  const auto& [d, h, w] = shape.geometry.axes;
  const int64_t plane = line / h.output, image = plane / d.output;
  const int64_t front = d.Start(plane % d.output), top = h.Start(line % h.output);
  size_t count = 0;
  for (int64_t i = 0, z = front; i < d.kernel; ++i, z += d.dilation) {
    for (int64_t j = 0, y = top; j < h.kernel; ++j, y += h.dilation) {
      if (z < 0 || z >= d.input || y < 0 || y >= h.input) continue;
      const int64_t first = ((image * d.input + z) * h.input + y) * w.input;
      for (int64_t k = 0, x = w.Start(column); k < w.kernel; ++k, x += w.dilation) {
        if (x < 0 || x >= w.input) continue;
        taps[count++] = {(first + x) * shape.in_channels(), (i * h.kernel + j) * w.kernel + k};
      }
    }
  }
  return count;
}

void ConvolveLines(const ConvTask& task, Range lines) {
  const ConvShape& shape = task.shape;
  const PackedView& weights = task.filter->panels();
  const WindowAxis& w = shape.geometry.width();
  // The outputs whose windows have no tap in the padding.
  const Range interior{OutputsWithTap(w, 0).begin, OutputsWithTap(w, w.kernel - 1).end};
  const Scratch<Tap> taps(weights.depth);
  kernels::DepthwiseRun run{.x = task.x,
                            .x_step = std::min(w.stride, w.input) * shape.in_channels(),
                            .channels = shape.in_channels(),
                            .weights = weights.values,
                            .window_size = weights.depth,
                            .bias = weights.bias};
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    for (int64_t column = 0; column < w.output; column += run.pixels) {
      run.pixels = column == interior.begin ? std::max<int64_t>(interior.size(), 1) : 1;
      run.taps = {taps.data(), ListTaps(shape, line, column, taps.data())};
      run.to = task.to.At(line * w.output + column, 0);
      task.filter->entry().depthwise_run(run);
    }
  }
}

bool HasCommonWindow(const WindowGeometry& geometry) {
  const auto& [d, h, w] = geometry.axes;
  const bool common =
      w.kernel == 3 ? h.kernel == 3 : (w.kernel == 5 || w.kernel == 7) && h.kernel <= 7;
  return common && d == WindowAxis() && w.input > 0 && w.dilation == 1 && w.stride <= 2;
}

void ConvolveCommonLines(const ConvTask& task, Range lines) {
  const ConvShape& shape = task.shape;
  const PackedView& weights = task.filter->panels();
  const WindowAxis &h = shape.geometry.height(), &w = shape.geometry.width();
  const int64_t line_size = w.input * shape.in_channels();
  const Scratch<float> zeros(line_size);
  bool zeroed = false;
  kernels::DepthwiseLines line{.lines = {},
                               .height = h.kernel,
                               .width = w.kernel,
                               .inputs = w.input,
                               .outputs = w.output,
                               .stride = w.stride,
                               .pad = w.pad_begin,
                               .channels = shape.in_channels(),
                               .weights = weights.values,
                               .bias = weights.bias};
  // Neighbouring lines share their inputs, which stay in the L1 cache if the lines are short.
  constexpr int64_t kMostLines = 16;
  std::array<const float*, 7 * kMostLines> inputs;
  const int64_t most = EvenPiece(lines.size(), std::clamp<int64_t>(256 / w.input, 1, kMostLines));
  for (int64_t first = lines.begin; first < lines.end; first += most) {
    const int64_t count = std::min(most, lines.end - first);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t image = (first + i) / h.output, top = h.Start((first + i) % h.output);
      for (int64_t tap = 0; tap < h.kernel; ++tap) {
        const int64_t y = top + tap * h.dilation;
        const bool inside = y >= 0 && y < h.input;
        if (!inside && !std::exchange(zeroed, true)) std::ranges::fill(zeros.span(), 0.0f);
        inputs[i * h.kernel + tap] =
            inside ? task.x + (image * h.input + y) * line_size : zeros.data();
      }
    }
    line.lines = std::span(inputs).first(count * h.kernel);
    line.to = task.to.At(first * w.output, 0);
    task.filter->entry().depthwise_lines(line);
  }
}

ConvPlan Plan(const ConvShape& shape, const ConvSetting&) {
  if (!shape.filter.is_depthwise()) return {};
  const WindowAxis& w = shape.geometry.width();
  const double taps = Real(shape.filter.taps), vectors = Vectors(shape.in_channels());
  if (HasCommonWindow(shape.geometry)) {
    return {.cycles = Real(shape.out_pixels()) * vectors * (1 + 0.65 * taps + 20 / Real(w.output))};
  }
  // The pixels at the ends of a line are computed one by one.
  const double ends =
      std::min(1.0, Real((w.kernel - 1) * w.dilation / w.stride + 1) / Real(w.output));
  return {.cycles = Real(shape.out_pixels()) *
                    (vectors * (2 + taps * (0.8 + 1.5 * ends)) + ends * (60 + 3 * taps))};
}

WorkGrid Grid(const ConvTask& task) {
  const ConvShape& shape = task.shape;
  return {shape.out_pixels() / shape.geometry.width().output, 1, 1,
          Real(shape.out_pixels() * shape.in_channels()) * Real(8 + 2 * shape.filter.taps)};
}

void Compute(const ConvTask& task, Range lines, Range) {
  HasCommonWindow(task.shape.geometry) ? ConvolveCommonLines(task, lines)
                                       : ConvolveLines(task, lines);
}

}  // namespace

const ConvAlgorithm kDepthwiseConvolution{Order::kNhwc, false, Plan, Grid, Compute};

}  // namespace doppio
