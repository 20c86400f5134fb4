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
  int64_t width = 0;            // A number of vectors that PanelLimits allows, or one value.
  int64_t columns = 0;          // Those that are stored, which reach into the last vector.
  Destination to;
  std::span<const float> upcoming{};  // Weights to bring into the cache meanwhile.
  // One row has too few sums in a panel to keep the multipliers busy. If not 0, a second panel lies
  // this far behind `b`. Both are as wide as can be, and `width` and `columns` count both.
  int64_t next_panel = 0;
};

// The panels that suit the registers of the SIMD target in use.
struct PanelLimits {
  int64_t lanes = 0, vectors = 0;
};
PanelLimits GetPanelLimits();

// Each result is summed in an order that does not depend on the number of rows.
void MultiplyPanel(const PanelProduct& product);

// to[c * to_stride + r] = from[r * from_stride + c], for r < rows and c < columns. The rows from
// `rows` up to `padded_rows`, which ends in the same vector, count as zeros.
void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t padded_rows,
               int64_t columns, float* to, int64_t to_stride);

}  // namespace doppio::kernels
