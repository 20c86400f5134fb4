#pragma once

#include <cstdint>

#include "doppio/op_context.h"
#include "kernels/gemm/kernels.h"
#include "kernels/gemm/packed_matrix.h"

namespace doppio {

// Computes a * b + b's bias into `to`, in blocks that fit the caches and on the context's threads.
// Group g of `b` multiplies the rows moved on by g * a_group_stride values, and its columns follow
// those of the group before it. A row's result depends neither on the other rows nor on the
// threads.
void Multiply(const WorkContext& ctx, const kernels::Rows& a, const PackedView& b,
              const kernels::Destination& to, int64_t a_group_stride = 0);

// The same for a left factor of `rows` rows in ordinary memory, by row or, if `transposed`, by
// column.
void MultiplyDense(const WorkContext& ctx, const float* a, int64_t rows, bool transposed,
                   const PackedView& b, const kernels::Destination& to);

// For InferContext::SetFlops.
inline double ProductFlops(int64_t results, int64_t depth) {
  return 2 * static_cast<double>(results) * static_cast<double>(depth);
}

}  // namespace doppio
