#include "kernels/conv/winograd_tiling.h"

#include <vector>

#include "core/cpu/tuning.h"
#include "kernels/gemm/product.h"
#include "kernels/gemm/unpacked_kernels.h"

namespace doppio {
namespace {

// Every window must hold a pixel of the map, whose magnitude can be compared with its tile's.
bool Suits(const WindowAxis& axis) {
  return axis.input > 0 && axis.dilation == 1 && axis.stride <= 4 && axis.pad_begin < axis.kernel &&
         axis.Start(axis.output - 1) < axis.input;
}

// What a tap contributes to a point: its term of the polynomial there, over the denominator of
// Lagrange's interpolation. At infinity a polynomial is its leading coefficient.
double WeightFactor(const WinogradAxis& axis, int point, int64_t tap) {
  if (point == axis.points - 1) return tap == axis.taps - 1 ? 1 : 0;
  const double at = kernels::kWinogradPoints[point];
  double factor = 1;
  for (int64_t i = 0; i < tap; ++i) factor *= at;
  for (int other = 0; other < axis.points - 1; ++other) {
    if (other != point) factor /= at - kernels::kWinogradPoints[other];
  }
  return factor;
}

// The transform of one phase is a small matrix, which multiplies the rows of its taps.
void TransformPhase(const PackedView& from, const WinogradTiling& tiling, int64_t inputs,
                    int64_t phase, const PackedView& to) {
  const WinogradAxis &h = tiling.h, &w = tiling.w;
  const int64_t x0 = phase % w.phases, y0 = phase / w.phases % h.phases;
  const int64_t z = phase / w.phases / h.phases;
  std::vector<int64_t> taps, rows;
  std::vector<float> factors;  // By tap, then by plane.
  for (int64_t y = y0; y < h.kernel; y += h.stride) {
    for (int64_t x = x0; x < w.kernel; x += w.stride) {
      taps.push_back((z * h.kernel + y) * w.kernel + x);
      for (int plane = 0; plane < tiling.planes; ++plane) {
        factors.push_back(static_cast<float>(WeightFactor(h, plane / w.points, y / h.stride) *
                                             WeightFactor(w, plane % w.points, x / w.stride)));
      }
    }
  }
  for (int64_t i = 0; i < from.groups * from.panels.count(); ++i) {
    const int64_t group = i / from.panels.count();
    const Panel panel = from.panels[i % from.panels.count()];
    const int64_t size = inputs * panel.width;
    rows = taps;
    for (int64_t& row : rows) row *= size;
    kernels::CurrentUnpackedKernels().multiply_gathered(
        {.a = factors.data(),
         .rows = tiling.planes,
         .a_stride = 1,
         .a_step = tiling.planes,
         .b = from.ValuesOf(group, panel),
         .b_rows = rows,
         .columns = size,
         .to = {to.ValuesOf(group, panel) + phase * size, tiling.depth * panel.width}});
  }
}

double Cycles(const ConvShape& shape, const ConvSetting& setting, const WinogradTiling& tiling) {
  const FilterShape& filter = shape.filter;
  const Panels panels(filter.outputs);
  const int64_t blocks = DivideUp(tiling.tiles, tiling.BlockTiles(panels.width()));
  const double planes = Real(tiling.planes), phases = Real(tiling.depth / filter.inputs);
  const double products =
      Real(filter.groups * blocks) * planes *
      ProductCycles(DivideUp(tiling.tiles, blocks), tiling.depth, filter.outputs);
  const double bytes = 4 * planes * Real(filter.groups * tiling.depth * panels.width());
  const double inward = tiling.gathers()
                            ? phases * (50 + 2.5 * planes) + planes * 5 * Vectors(tiling.depth)
                            : phases * (80 + planes * (0.5 + 5 * Vectors(filter.inputs)));
  const double transforms =
      150 + inward + Real(panels.count()) * 60 + planes * 4 * Vectors(filter.outputs);
  return WithWeights(products, bytes, Real(blocks), setting) +
         Real(filter.groups * tiling.tiles) * transforms;
}

}  // namespace

int64_t WinogradTiling::BlockTiles(int64_t width) const {
  const cpu::Tuning& tuning = cpu::ThisTuning();
  const int64_t weight_bytes = 4 * planes * depth * width;
  // Weights that stay in the L2 cache are cheap to read again, and leave little room. Those that
  // are far larger cost more than it does to let the planes spill into the next cache.
  if (weight_bytes <= tuning.l2_tile_bytes) return 12;
  if (weight_bytes <= 2 * tuning.l2_panel_bytes) return 18;
  return weight_bytes <= 16 * tuning.l2_panel_bytes ? 30 : 64;
}

ConvPlan PlanWinograd(const ConvShape& shape, const ConvSetting& setting) {
  if (setting.constant_bytes == 0 || shape.filter.is_depthwise() || shape.filter.outputs == 1 ||
      !std::ranges::all_of(shape.geometry.axes, Suits)) {
    return {};
  }
  ConvPlan best;
  for (const int points : {4, 6, 8}) {
    const WinogradTiling tiling(shape, points);
    const WinogradAxis &h = tiling.h, &w = tiling.w;
    if (std::max(h.taps, w.taps) >= points || tiling.planes == 1 ||
        tiling.depth > kMostFloatTerms / 8) {
      continue;
    }
    const double cycles = Cycles(shape, setting, tiling);
    if (cycles >= best.cycles) continue;
    best = {
        .variant = points,
        .cycles = cycles,
        .least_pixels = tiling.BlockTiles(Panels(shape.filter.outputs).width()) * h.tile * w.tile};
    if (shape.geometry.rank < 3) {
      const WinogradAxis& outer = shape.geometry.rank == 2 ? h : w;
      best.row_unit = outer.tile;
      best.extra_taps = (outer.taps - 1) * outer.stride + outer.phases - outer.kernel;
    }
  }
  return best;
}

const PackedView& WinogradWeights(const ConvLayer& layer, const WinogradTiling& tiling) {
  return layer.filter->ForWinograd(layer.plan.variant, [&](PackedMatrix& transformed) {
    const PackedView& from = layer.filter->panels();
    const int64_t inputs = layer.shape.filter.inputs;
    transformed.Resize(tiling.planes * tiling.depth, from.panels, from.groups);
    for (int64_t phase = 0; phase < tiling.depth / inputs; ++phase) {
      TransformPhase(from, tiling, inputs, phase, transformed.view());
    }
  });
}

}  // namespace doppio
