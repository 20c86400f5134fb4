#pragma once

#include <cstdint>
#include <span>

#include "kernels/gemm/bounds.h"

namespace doppio::kernels {

inline constexpr int64_t kOneRun[] = {0};

// The left factor of a product. Row r begins at data[starts[r]] or, without `starts`, at
// data[r * stride], and consists of runs of `run_length` values at the offsets `runs` from there.
// A plain matrix has one run; a convolution has one for each line of its window.
struct Rows {
  const float* data = nullptr;
  int64_t count = 0;
  int64_t stride = 0;
  int64_t run_length = 0;
  std::span<const int64_t> runs = kOneRun;
  const int64_t* starts = nullptr;

  int64_t depth() const { return run_length * static_cast<int64_t>(runs.size()); }
  const float* operator[](int64_t r) const {
    return data + (starts != nullptr ? starts[r] : r * stride);
  }
};

// Where a product goes: y = Limit(product + addend), in rows that are the strides apart.
struct Destination {
  float* y = nullptr;
  int64_t stride = 0;
  Bounds bounds{};
  const float* addend = nullptr;  // Optional; it may be `y`.
  int64_t addend_stride = 0;

  // The part from that row and column on.
  Destination At(int64_t row, int64_t column) const {
    return {y + row * stride + column, stride, bounds,
            addend != nullptr ? addend + row * addend_stride + column : nullptr, addend_stride};
  }
};

// The product of some rows with one panel of a packed matrix.
struct PanelProduct {
  Rows a;
  const float* b = nullptr;     // a.depth() rows of `width` values, aligned to a vector.
  const float* bias = nullptr;  // Optional; `width` values, aligned likewise.
  int64_t width = 0;            // A number of vectors that GemmKernels allows, or one value.
  int64_t columns = 0;          // Those that are stored, which reach into the last vector.
  Destination to;
  std::span<const float> upcoming{};  // Weights to bring into the cache meanwhile.
  // One row has too few accumulators in a panel to keep the multipliers busy. If not 0, a second
  // panel lies this far behind `b`. Both are as wide as can be; `width` and `columns` count both.
  int64_t next_panel = 0;
  const int64_t* to_rows = nullptr;  // Optional; the row of `to` that each row of `a` goes to.
  bool prefetches_to = false;        // The destination is too large to be in the nearest caches.
};

// How many entries past its end `multiply_listed` reads of its list, to prefetch those rows of `b`.
inline constexpr int64_t kSparseLookahead = 12;
inline constexpr int64_t kMostSparseRows = 2;

struct SparseKernels;

// The micro-kernels of one instruction set. Packed weights suit only the entry that packed them.
struct GemmKernels {
  int64_t lanes;    // The floats in a vector.
  int64_t vectors;  // The most that a panel can be wide.
  // Each result is summed in an order that does not depend on the number of rows.
  void (*multiply)(const PanelProduct& product);
  // The same with only those columns of `a`, and rows of `b`, that `a.runs` lists. The panel has
  // whole vectors.
  void (*multiply_listed)(const PanelProduct& product);
  bool (*all_finite)(std::span<const float> values);
  const SparseKernels& (*sparse)();
};

// The entry for the SIMD target in use.
const GemmKernels& CurrentGemmKernels();

}  // namespace doppio::kernels
