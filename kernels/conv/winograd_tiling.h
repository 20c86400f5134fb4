#pragma once

#include <algorithm>
#include <cstdint>

#include "core/cpu/processor.h"
#include "kernels/conv/algorithm.h"

namespace doppio {

// Winograd's algorithm along one axis. A strided convolution is a sum of unstrided ones, each over
// every stride-th input and tap. These phases count as further input channels.
struct WinogradAxis : WindowAxis {
  WinogradAxis(const WindowAxis& axis, int most_points)
      : WindowAxis(axis),
        phases(std::min(stride, kernel)),
        taps(DivideUp(kernel, stride)),
        points(taps == 1 ? 1 : most_points),
        tile(static_cast<int>(std::max<int64_t>(points - taps + 1, 1))),
        tiles(DivideUp(output, tile)) {}

  int64_t phases, taps;  // The taps of one phase, of which the last may be a zero.
  int points, tile;      // A tile's inputs in one phase, and its outputs.
  int64_t tiles;
};

// A layer cut into tiles. The taps along a third axis count as further input channels too.
struct WinogradTiling {
  WinogradTiling(const ConvShape& shape, int points)
      : d(shape.geometry.depth()),
        h(shape.geometry.height(), points),
        w(shape.geometry.width(), points),
        inputs(shape.filter.inputs),
        planes(int64_t{h.points} * w.points),
        depth(d.kernel * h.phases * w.phases * shape.filter.inputs),
        tiles(shape.batch * d.output * h.tiles * w.tiles) {}

  // The most tiles that share one pass over a group's transformed weights, of `width` columns.
  int64_t BlockTiles(int64_t width) const;

  // Whether the phases are so narrow that they are transformed together.
  bool gathers() const {
    return depth > inputs && 2 * inputs <= cpu::ThisProcessor().vector_bytes / 4;
  }

  WindowAxis d;
  WinogradAxis h, w;
  int64_t inputs, planes, depth, tiles;
};

ConvPlan PlanWinograd(const ConvShape& shape, const ConvSetting& setting);

// The rows of each panel run through the depth of one plane after another.
const PackedView& WinogradWeights(const ConvLayer& layer, const WinogradTiling& tiling);

}  // namespace doppio
