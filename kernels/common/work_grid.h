#pragma once

#include <algorithm>
#include <cstdint>

#include "doppio/op_context.h"

// The driver that cuts products and convolutions for threads. Their kernels compute a rectangle of
// the output on the calling thread, and never start a loop themselves.

namespace doppio {

// An output as a grid of cells. The rows (pixels, or tiles of them) share the weights, and the
// columns (panels of weights) share the input.
struct WorkGrid {
  int64_t rows = 0, columns = 1;
  // The fewest rows that are worth one pass over a column's weights. Threads that would get fewer
  // share the columns instead, however many threads there are.
  int64_t task_rows = 1;
  double flops = 0;  // Of the whole grid, or as many as take the same time.
};

// Where the i-th of `parts` nearly equal parts of [0, count) begins.
constexpr int64_t EvenCut(int64_t count, int64_t parts, int64_t i) {
  return i * (count / parts) + i * (count % parts) / parts;
}

// The size of the fewest equal pieces of at most `most` that cover `size`.
constexpr int64_t EvenPiece(int64_t size, int64_t most) {
  return size <= most ? size : DivideUp(size, DivideUp(size, most));
}

// Calls `compute(Range rows, Range columns)` on rectangles that together cover the grid, on the
// threads of `ctx` or, if that is null, on this one.
template <class F>
void ComputeGrid(const WorkContext* ctx, const WorkGrid& grid, const F& compute) {
  if (grid.rows == 0 || grid.columns == 0) return;
  // A layer often has so few grains of work that an odd one would keep the other threads waiting.
  const auto even = [](int64_t count) { return std::clamp<int64_t>(count / 2 * 2, 1, 1 << 20); };
  const auto grains =
      ctx != nullptr ? static_cast<int64_t>(grid.flops / static_cast<double>(GrainForFlops(1))) : 0;
  if (grains < 2) return compute(Range{0, grid.rows}, Range{0, grid.columns});

  const int64_t blocks = even(std::min(grid.rows / grid.task_rows, grains));
  const int64_t cuts = std::min(blocks > 1 ? grains / blocks : even(grains), grid.columns);
  const auto rectangle = [&](Range some_blocks, Range some_cuts) {
    compute(Range{EvenCut(grid.rows, blocks, some_blocks.begin),
                  EvenCut(grid.rows, blocks, some_blocks.end)},
            Range{EvenCut(grid.columns, cuts, some_cuts.begin),
                  EvenCut(grid.columns, cuts, some_cuts.end)});
  };
  ctx->ParallelFor(blocks * cuts, 1, [&](Range tasks) {
    while (tasks.size() > 0) {
      const int64_t block = tasks.begin / cuts, cut = tasks.begin % cuts;
      const int64_t whole = cut == 0 ? tasks.size() / cuts : 0;
      const int64_t count = whole > 0 ? whole * cuts : std::min(cuts - cut, tasks.size());
      rectangle({block, block + std::max<int64_t>(whole, 1)}, {cut, std::min(cut + count, cuts)});
      tasks.begin += count;
    }
  });
}

// Calls `body(outer, Range inner)` for the part of `range` in each row of `width` indices.
template <class F>
void ForEachRowIn(Range range, int64_t width, const F& body) {
  for (int64_t outer = range.begin / width; outer * width < range.end; ++outer) {
    const int64_t first = outer * width;
    body(outer,
         Range{std::max<int64_t>(range.begin - first, 0), std::min(range.end - first, width)});
  }
}

// The grid of a matrix product whose packed weights take `weight_bytes`, in `panels` panels.
WorkGrid ProductGrid(int64_t rows, int64_t panels, int64_t weight_bytes);

}  // namespace doppio
