#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "doppio/op_context.h"
#include "kernels/common/grains.h"
#include "kernels/reduce/kernels.h"

namespace doppio {

// The shape seen around its axes [first, last).
inline Extent ExtentOf(const Shape& shape, int first, int last) {
  return {shape.Product(0, first), shape.Product(first, last), shape.ProductFrom(last)};
}

// The shape that is left after reducing `axes`, or all if there are none. Sets their `bits`.
Shape ReducedShape(const Shape& x, std::span<const int64_t> axes, bool keep_dims, uint32_t& bits);

// Reduces x[outer, n, inner] into y[outer, inner]; all three must be positive. Long axes are cut
// into pieces that depend on the extent alone, so the result is the same on any number of threads.
void ReduceExtent(const WorkContext& ctx, DType dtype, Reduction reduction, const std::byte* x,
                  const Extent& extent, std::byte* y);

// The same over the axes of a tensor, not empty, whose bits are set in `axes`.
void ReduceAxes(const WorkContext& ctx, DType dtype, Reduction reduction, const std::byte* x,
                const Shape& shape, uint32_t axes, std::byte* y);

// The most columns that one task of ForEachTile takes.
inline constexpr int64_t kTileColumns = 2048;

// Calls `work(first_outer, outer_count, first_column, column_count)` in parallel on tiles that
// cover an extent with positive sizes. A tile has all the columns or one outer index.
template <class F>
void ForEachTile(const WorkContext& ctx, const Extent& extent, int64_t element_bytes,
                 const F& work) {
  const int64_t tiles = DivideUp(extent.inner, kTileColumns);
  const int64_t tile_bytes = extent.n * std::min(extent.inner, kTileColumns) * element_bytes;
  ctx.ParallelFor(extent.outer * tiles, GrainForCopying(tile_bytes), [&](Range part) {
    if (tiles == 1) return work(part.begin, part.size(), int64_t{0}, extent.inner);
    for (int64_t task = part.begin; task < part.end; ++task) {
      const int64_t column = task % tiles * kTileColumns;
      work(task / tiles, int64_t{1}, column, std::min(kTileColumns, extent.inner - column));
    }
  });
}

}  // namespace doppio
