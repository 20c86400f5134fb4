#include "kernels/gemm/packed_matrix.h"

#include "kernels/transpose/transpose.h"

namespace doppio {

Panels::Panels(int64_t columns, bool narrow)
    : entry_(&kernels::CurrentGemmKernels()), columns_(columns) {
  if (columns == 0) return;
  lanes_ = columns == 1 ? 1 : entry_->lanes;
  const int64_t vectors = DivideUp(columns, lanes_);
  count_ = narrow ? vectors : DivideUp(vectors, entry_->vectors);
  narrow_ = vectors / count_ * lanes_;
  wider_count_ = vectors % count_;
}

void PackPanel(const MatrixView& matrix, const Panel& panel, float* to) {
  if (matrix.columns == 1) {
    std::copy_n(matrix.data, matrix.depth, to);
  } else if (matrix.transposed) {
    if (panel.columns < panel.width) std::fill_n(to, matrix.depth * panel.width, 0.0f);
    kernels::TransposeMatrix(matrix.data + panel.first * matrix.depth, matrix.depth, panel.columns,
                             matrix.depth, to, panel.width);
  } else {
    for (int64_t k = 0; k < matrix.depth; ++k, to += panel.width) {
      std::copy_n(matrix.data + k * matrix.columns + panel.first, panel.columns, to);
      std::fill(to + panel.columns, to + panel.width, 0.0f);
    }
  }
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

void PackedMatrix::Pack(const WorkContext& ctx, const MatrixView& matrix, int64_t groups) {
  Resize(matrix.depth, Panels(matrix.columns), groups);
  Fill(ctx, [&](int64_t group, const Panel& panel, float* to) {
    MatrixView one = matrix;
    one.data += group * matrix.depth * matrix.columns;
    PackPanel(one, panel, to);
  });
}

}  // namespace doppio
