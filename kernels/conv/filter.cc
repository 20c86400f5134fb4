#include "kernels/conv/filter.h"

#include <algorithm>

#include "kernels/transpose/transpose.h"

namespace doppio {

void FloatFilter::Pack(const WorkContext& ctx, const FilterShape& shape, const float* weights,
                       bool taps_last, std::span<const float> scale, std::span<const float> bias) {
  shape_ = shape;
  entry_ = &kernels::CurrentConvKernels();
  winograd_entry_ = &kernels::CurrentWinogradKernels();
  by_output_.ready = false;
  for (auto& derived : winograd_) derived.ready = false;

  const int64_t groups = shape.is_depthwise() ? 1 : shape.groups, depth = shape.depth();
  const int64_t columns = shape.groups * shape.outputs / groups;
  panels_.Resize(depth, Panels(columns, shape.is_depthwise()), groups);
  if (!bias.empty()) panels_.SetBias(bias);
  const bool reorders = taps_last && shape.taps > 1 && shape.inputs > 1;
  panels_.Fill(ctx, [&](int64_t group, const Panel& panel, float* to) {
    const MatrixView matrix{weights + group * columns * depth, depth, columns, true};
    if (!reorders && scale.empty()) return PackPanel(matrix, panel, to);
    const int64_t width = panel.width;
    const Scratch<float> factors(width), as_given(depth * width);
    std::ranges::fill(factors.span(), 1.0f);
    if (!scale.empty()) {
      std::copy_n(scale.data() + group * columns + panel.first, panel.columns, factors.data());
    }
    PackPanel(matrix, panel, as_given.data());
    const int64_t taps = reorders ? shape.taps : 1, rows = depth / taps;
    for (int64_t tap = 0; tap < taps; ++tap) {
      entry_->finish_rows(as_given.data() + tap * width, taps * width, rows, width, factors.data(),
                          nullptr, {to + tap * rows * width, width});
    }
  });
}

const float* FloatFilter::BiasOf(int64_t group) const {
  if (panels().bias == nullptr) return nullptr;
  return panels().bias + group * (shape_.is_depthwise() ? 1 : panels().panels.width());
}

const float* FloatFilter::ByOutput() const {
  const auto unpack = [&](Buffer<float>& buffer) {
    const PackedView& from = panels();
    float* to = buffer.Resize(shape_.bytes() / 4).data();
    const Scratch<float> by_input(from.depth * from.panels[0].width);
    for (int64_t group = 0; group < from.groups; ++group) {
      for (int64_t i = 0; i < from.panels.count(); ++i) {
        const Panel panel = from.panels[i];
        const int64_t width = panel.width, inputs = shape_.inputs, taps = shape_.taps;
        for (int64_t tap = 0; tap < taps; ++tap) {
          entry_->finish_rows(from.ValuesOf(group, panel) + tap * inputs * width, width, inputs,
                              width, nullptr, nullptr,
                              {by_input.data() + tap * width, taps * width});
        }
        kernels::TransposeMatrix(by_input.data(), width, from.depth, panel.columns, to, from.depth);
        to += panel.columns * from.depth;
      }
    }
  };
  return Derive(by_output_, unpack).data();
}

}  // namespace doppio
