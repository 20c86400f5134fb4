#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "doppio/detail/buffer.h"
#include "operators/reduce/reduction.h"

namespace doppio {

// Reduces x[outer, n, inner] into y[outer, inner] on this thread. All sizes must be positive.
inline void ReduceFloats(Reduction reduction, const float* x, const Extent& extent, float* y) {
  kernels::ReducerFor(DType::kFloat, reduction)(reinterpret_cast<const std::byte*>(x), extent,
                                                extent.inner, reinterpret_cast<std::byte*>(y));
}

// Sums `size` terms in y.size() rows of equal length. `write(first, terms)` computes the terms from
// number `first` on, a block at a time, so that they stay in the cache.
template <class F>
void SumTerms(const WorkContext& ctx, int64_t size, std::span<float> y, const F& write) {
  constexpr int64_t kBlock = 2048;
  if (size == 0) return std::fill(y.begin(), y.end(), 0.0f);
  const int64_t rows = std::ssize(y), width = size / rows, pieces = DivideUp(width, kBlock);
  const int64_t block_rows = std::max<int64_t>(kBlock / width, 1);
  const Scratch<float> partial(pieces > 1 ? rows * pieces : 0);
  ctx.ParallelFor(DivideUp(rows, block_rows) * pieces, 2, [&](Range blocks) {
    const Scratch<float> terms(kBlock);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const int64_t row = block / pieces * block_rows, column = block % pieces * kBlock;
      const Extent extent{std::min(block_rows, rows - row), std::min(kBlock, width - column), 1};
      write(row * width + column, terms.span().first(extent.outer * extent.n));
      ReduceFloats(Reduction::kSum, terms.data(), extent,
                   pieces > 1 ? partial.data() + block : &y[row]);
    }
  });
  if (pieces > 1) ReduceFloats(Reduction::kSum, partial.data(), {rows, pieces, 1}, y.data());
}

}  // namespace doppio
