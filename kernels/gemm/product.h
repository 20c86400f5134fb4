#pragma once

#include <cstdint>
#include <span>

#include "doppio/op_context.h"
#include "kernels/gemm/kernels.h"
#include "kernels/gemm/packed_matrix.h"

namespace doppio {

// A float sum of more terms than this would drift, so its parts are added up as doubles.
inline constexpr int64_t kMostFloatTerms = 32 << 10;

// Computes some panels, counted through all groups, of a * b + b's bias, in blocks that fit the
// caches. Group g of `b` multiplies the rows moved on by g * a_group_stride values, and its columns
// follow those of the group before it. A row's result does not depend on the other rows.
void MultiplyPanels(const kernels::Rows& a, const PackedView& b, Range panels,
                    const kernels::Destination& to, int64_t a_group_stride = 0);

// The whole product, on the context's threads, for a left factor of `rows` rows in ordinary memory:
// by row or, if `transposed`, by column.
void MultiplyDense(const WorkContext& ctx, const float* a, int64_t rows, bool transposed,
                   const PackedView& b, const kernels::Destination& to);

// y = a * b, for a right factor that is used only once. It is packed only where that pays. `a` has
// as many columns as `b` has rows, and `y` is dense. `upcoming` is prefetched meanwhile.
void MultiplyOnce(const WorkContext& ctx, const MatrixView& a, const MatrixView& b, float* y,
                  std::span<const float> upcoming = {});

// For InferContext::SetFlops.
inline double ProductFlops(int64_t results, int64_t depth) {
  return 2 * static_cast<double>(results) * static_cast<double>(depth);
}

}  // namespace doppio
