#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "doppio/detail/buffer.h"
#include "doppio/detail/range.h"
#include "doppio/detail/shape.h"
#include "kernels/int8/product_kernels.h"

namespace doppio::kernels {

// The weights of an int8 matrix product, packed for one entry of the table of kernels. Each group
// of outputs is cut into panels, and each output's weights into segments, as in ScatteredRows.
class CodeMatrix {
 public:
  // The kernels take int8 weights, so codes are packed less this. The sum of a row's inputs makes
  // up for its difference from the zero point.
  static constexpr int kCentre = 128;

  // Packing takes three steps. This one makes room, given each output's zero point.
  void Reset(const ProductKernels& kernels, int64_t groups, std::span<const uint8_t> zero_points,
             int64_t segments, int64_t segment_size);
  // Packs some of the panels from codes[output][segment][input].
  void PackPanels(const uint8_t* codes, Range panels);
  // Makes the weights safe for kernels whose pairs saturate. Returns false if that would cost too
  // much: they must then be packed again, for WordKernels.
  bool SplitSaturatingPairs();

  const ProductKernels& kernels() const { return *kernels_; }
  int64_t groups() const { return groups_; }
  int64_t outputs() const { return outputs_; }  // Of one group.
  int64_t columns() const { return columns_; }  // The same, rounded up to whole vectors.
  int64_t panels_per_group() const { return DivideUp(columns_, kernels_->panel); }
  int64_t segments() const { return segments_; }
  int64_t segment_size() const { return segment_size_; }
  int64_t bytes() const { return std::ssize(weights_.span()); }

  // Computes some of a group's outputs, which begin at a panel, for every row. `requantization` has
  // columns() entries for each group, and `y` points at the first output to write.
  void Multiply(const ScatteredRows& rows, int64_t group, Range outputs,
                const Requantization& requantization, uint8_t* y, int64_t y_stride) const;

 private:
  int64_t bytes_per_segment() const { return RoundUp(segment_size_, kernels_->step); }
  int64_t bytes_per_column() const { return segments_ * bytes_per_segment(); }
  void Run(CodeProduct product) const;
  CodeProduct PanelOf(const CodeProduct& product, int64_t first, int32_t* sums) const;
  void MultiplyToFloats(const CodeProduct& product) const;
  void MultiplyIn64Bits(const CodeProduct& product) const;

  const ProductKernels* kernels_ = nullptr;
  int64_t groups_ = 0, outputs_ = 0, columns_ = 0, segments_ = 0, segment_size_ = 0;
  Buffer<int8_t> weights_, split_weights_;
  Buffer<int32_t> row_sum_factors_;
  bool needs_row_sums_ = false;
  std::vector<SplitStep> splits_;
  std::vector<int64_t> first_splits_;  // For each panel, and one more.
};

}  // namespace doppio::kernels
