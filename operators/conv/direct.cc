#include <algorithm>

#include "kernels/gemm/product.h"
#include "operators/conv/algorithms.h"

namespace doppio {
namespace {

// The positions, padding included, from the first window's start to the last one's end.
int64_t Span(const WindowAxis& axis) {
  return (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
}

bool ReadsPadding(const WindowAxis& axis) {
  return axis.pad_begin > 0 || Span(axis) - axis.pad_begin > axis.input;
}

// Copies what the windows span into `to`, with zeros for the padding.
void CopyPadded(const WorkContext& ctx, const ConvProblem& problem, const float* x, float* to) {
  const WindowAxis &d = problem.geometry.depth(), &h = problem.geometry.height(),
                   &w = problem.geometry.width();
  const int64_t channels = problem.in_channels, line_size = Span(w) * channels;
  const int64_t begin = std::clamp<int64_t>(w.pad_begin, 0, Span(w));
  const int64_t end = std::clamp(w.pad_begin + w.input, begin, Span(w));
  ctx.ParallelFor(problem.batch * Span(d) * Span(h), GrainForBytes(8 * line_size), [&](Range part) {
    for (int64_t i = part.begin; i < part.end; ++i) {
      const int64_t plane = i / Span(h), image = plane / Span(d);
      const int64_t z = plane % Span(d) - d.pad_begin, y = i % Span(h) - h.pad_begin;
      float* line = to + i * line_size;
      float* rest = line;
      if (z >= 0 && z < d.input && y >= 0 && y < h.input && begin < end) {
        const int64_t pixel = ((image * d.input + z) * h.input + y) * w.input + begin - w.pad_begin;
        rest = std::copy_n(x + pixel * channels, (end - begin) * channels,
                           std::fill_n(line, begin * channels, 0.0f));
      }
      std::fill(rest, line + line_size, 0.0f);
    }
  });
}

// One axis of a grid of positions in a map.
struct Grid {
  int64_t count, step, first = 0;
};

// Lists the offsets of a grid's positions in `batch` maps of the given extents.
void ListOffsets(int64_t batch, const std::array<Grid, 3>& grid,
                 const std::array<int64_t, 3>& extents, int64_t channels, int64_t* to) {
  const auto& [d, h, w] = grid;
  for (int64_t image = 0; image < batch; ++image) {
    for (int64_t z = 0; z < d.count; ++z) {
      for (int64_t y = 0; y < h.count; ++y) {
        const int64_t plane = image * extents[0] + d.first + z * d.step;
        const int64_t line = (plane * extents[1] + h.first + y * h.step) * extents[2] + w.first;
        for (int64_t x = 0; x < w.count; ++x) *to++ = (line + x * w.step) * channels;
      }
    }
  }
}

}  // namespace

void ConvolveDirectly(const WorkContext& ctx, const ConvProblem& problem, const float* x,
                      const PackedView& weights, const kernels::Destination& to) {
  const WindowGeometry& geometry = problem.geometry;
  const int64_t channels = problem.in_channels, group_channels = channels / weights.groups;
  const int64_t pixels = problem.batch * geometry.output_size();
  const bool padded = std::ranges::any_of(geometry.axes, ReadsPadding);
  if (!padded && geometry.kernel_size() == 1 && geometry.input_size() == geometry.output_size()) {
    return Multiply(ctx, {x, pixels, channels, group_channels}, weights, to, group_channels);
  }

  std::array<int64_t, 3> extents{};
  std::array<Grid, 3> windows{}, taps{};
  int64_t padded_size = padded ? problem.batch * channels : 0;
  for (size_t i = 0; i < extents.size(); ++i) {
    const WindowAxis& axis = geometry.axes[i];
    extents[i] = padded ? Span(axis) : axis.input;
    windows[i] = {axis.output, axis.stride, padded ? 0 : -axis.pad_begin};
    taps[i] = {axis.kernel, axis.dilation};
    padded_size = CheckedMultiply(padded_size, extents[i]);
  }
  const Scratch<float> copy(padded_size);
  if (padded) CopyPadded(ctx, problem, x, copy.data());

  // Where a window's line is contiguous, it is one run. That matters most with few channels.
  int64_t run_length = group_channels;
  if (weights.groups == 1 && geometry.width().dilation == 1) {
    run_length *= std::exchange(taps[2].count, 1);
  }
  const Scratch<int64_t> starts(pixels), runs(weights.depth / run_length);
  ListOffsets(problem.batch, windows, extents, channels, starts.data());
  ListOffsets(1, taps, extents, channels, runs.data());
  Multiply(ctx, {padded ? copy.data() : x, pixels, 0, run_length, runs.span(), starts.data()},
           weights, to, group_channels);
}

}  // namespace doppio
