#include <algorithm>

#include "kernels/common/implicit_gemm.h"
#include "kernels/conv/algorithm.h"
#include "kernels/gemm/product.h"

namespace doppio {
namespace {

constexpr int64_t kLeastBandPixels = 240;

// Where a line of the window is contiguous, it is one run. That matters most with few channels.
bool HasWholeLines(const ConvShape& shape) {
  return shape.filter.groups == 1 && shape.geometry.width().dilation == 1;
}

ConvPlan Plan(const ConvShape& shape, const ConvSetting& setting) {
  const FilterShape& filter = shape.filter;
  if (filter.is_depthwise()) return {};
  const int64_t pixels = shape.out_pixels();
  const int64_t runs = filter.taps / (HasWholeLines(shape) ? shape.geometry.width().kernel : 1);
  const double bytes = Real(filter.groups * filter.depth() * Panels(filter.outputs).width()) * 4;
  double cycles =
      WithWeights(Real(filter.groups) * ProductCycles(pixels, filter.depth(), filter.outputs, runs),
                  bytes, Real(DivideUp(pixels, kLeastBandPixels)), setting);
  if (!IsPointwise(shape.geometry)) {
    cycles += 3 * Vectors(shape.batch * shape.geometry.input_size() * shape.in_channels());
  }
  return {.cycles = cycles,
          .least_pixels = filter.bytes() > (64 << 10) ? kLeastBandPixels / 2 : 48};
}

WorkGrid Grid(const ConvTask& task) {
  const PackedView& weights = task.filter->panels();
  return ProductGrid(task.shape.out_pixels(), weights.groups * weights.panels.count(),
                     weights.size() * 4);
}

void Compute(const ConvTask& task, Range pixels, Range panels) {
  const ConvShape& shape = task.shape;
  const PackedView& weights = task.filter->panels();
  const int64_t channels = shape.in_channels(), inputs = shape.filter.inputs;
  if (IsPointwise(shape.geometry)) {
    return MultiplyPanels({task.x + pixels.begin * channels, pixels.size(), channels, inputs},
                          weights, panels, task.to.At(pixels.begin, 0), inputs);
  }
  const ImplicitGemm gemm({.x = task.x,
                           .batch = shape.batch,
                           .pixel_bytes = 4 * channels,
                           .pixel_units = channels,
                           .whole_lines = HasWholeLines(shape),
                           .least_band_pixels = kLeastBandPixels},
                          shape.geometry);
  gemm.ForEachBand(pixels, [&](const ImplicitGemm::Band& band) {
    const kernels::Rows rows{.data = reinterpret_cast<const float*>(band.x.data()),
                             .count = band.pixels.size(),
                             .run_length = weights.depth / std::ssize(band.runs),
                             .runs = band.runs,
                             .starts = band.starts.data()};
    MultiplyPanels(rows, weights, panels, task.to.At(band.pixels.begin, 0), inputs);
  });
}

}  // namespace

const ConvAlgorithm kDirectConvolution{Order::kNhwc, false, Plan, Grid, Compute};

}  // namespace doppio
