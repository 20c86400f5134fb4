#pragma once

#include <cstdint>
#include <span>

#include "kernels/gemm/kernels.h"

namespace doppio::kernels {

// The product of many rows, of which a good part is zeros, with two neighbouring panels of finite
// weights. It takes one row at a time and visits only its nonzero values, which needs a load for
// each multiply-add. So it goes through the depth in slices, whose weights stay in the L1 cache.
// The sums are those of GemmKernels::multiply, added in the same order.
struct SparsePairProduct {
  Rows a;
  const float* b[2] = {};       // As in PanelProduct.
  int64_t vectors[2] = {};      // Of each panel: the most that one can have, or one fewer.
  const float* bias = nullptr;  // Optional; for both panels.
  int64_t columns = 0;
  Destination to;
  const float* upcoming[2] = {};  // The panels that come next.
  float* sums = nullptr;          // Room for the whole vectors of all rows.
  int64_t slice_depth = 0;        // At most 64.
};

struct SparseKernels {
  // The share of nonzero values up to which `multiply` is quicker than the dense product.
  float most_density;
  int64_t (*count_nonzeros)(std::span<const float> values);
  void (*multiply)(const SparsePairProduct& product);
};

}  // namespace doppio::kernels
