#include "kernels/gemm/packed_matrix.h"

#include "kernels/gemm/kernels.h"

namespace doppio {

Panels::Panels(int64_t columns, bool narrow) : columns_(columns) {
  if (columns == 0) return;
  const kernels::PanelLimits limits = kernels::GetPanelLimits();
  lanes_ = columns == 1 ? 1 : limits.lanes;
  const int64_t vectors = DivideUp(columns, lanes_);
  count_ = narrow ? vectors : DivideUp(vectors, limits.vectors);
  narrow_ = vectors / count_ * lanes_;
  wider_count_ = vectors % count_;
}

void PackPanel(const MatrixView& matrix, const Panel& panel, float* to) {
  if (matrix.columns == 1) {
    std::copy_n(matrix.data, matrix.depth, to);
  } else if (matrix.transposed) {
    kernels::Transpose(matrix.data + panel.first * matrix.depth, matrix.depth, panel.columns,
                       panel.width, matrix.depth, to, panel.width);
  } else {
    for (int64_t k = 0; k < matrix.depth; ++k, to += panel.width) {
      std::copy_n(matrix.data + k * matrix.columns + panel.first, panel.columns, to);
      std::fill(to + panel.columns, to + panel.width, 0.0f);
    }
  }
}

void PackGroup(const WorkContext& ctx, const MatrixView& matrix, const PackedView& to,
               int64_t group) {
  if (to.size() == 0) return;
  const int64_t grain = GrainForBytes(8 * to.depth * to.panels[0].width);
  ctx.ParallelFor(to.panels.count(), grain, [&](Range part) {
    for (int64_t i = part.begin; i < part.end; ++i) {
      PackPanel(matrix, to.panels[i], to.ValuesOf(group, to.panels[i]));
    }
  });
}

void PackedMatrix::Resize(int64_t depth, const Panels& panels, int64_t groups) {
  view_ = {.panels = panels, .depth = depth, .groups = groups};
  const int64_t size = CheckedMultiply(CheckedMultiply(groups, depth), view_.panels.width());
  view_.values = values_.Resize(size).data();
}

void PackedMatrix::SetBias(std::span<const float> bias) {
  const int64_t columns = view_.panels.columns(), width = view_.panels.width();
  view_.bias = bias_.Resize(view_.groups * width).data();
  for (int64_t group = 0; group < view_.groups; ++group) {
    float* row = view_.bias + group * width;
    std::fill(std::copy_n(bias.data() + group * columns, columns, row), row + width, 0.0f);
  }
}

void PackedMatrix::Pack(const WorkContext& ctx, const MatrixView& matrix) {
  Resize(matrix.depth, Panels(matrix.columns));
  PackGroup(ctx, matrix, view_);
}

}  // namespace doppio
