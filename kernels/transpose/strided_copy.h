#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "doppio/detail/range.h"
#include "kernels/common/stores.h"

namespace doppio::kernels {

// One loop of a copy: its number of iterations, and the strides of the source and the destination.
// A source stride of 0 repeats the source.
struct CopyAxis {
  int64_t size = 1, from = 0, to = 0;
};

// Runs of `bytes` bytes, in three nested loops with strides in bytes. No size is 0.
struct CopyLoops {
  int64_t bytes = 0;
  CopyAxis columns{}, rows{}, planes{};
};

// Copies between separate arrays, and touches nothing outside the runs. Transpositions are fastest
// with the destination dense along the columns and the source along the rows.
void CopyRuns(const CopyLoops& loops, const std::byte* from, std::byte* to,
              Stores stores = Stores::kCached);

// Rows of at least kLeastBytes, between separate arrays.
struct RowCopy {
  static constexpr int64_t kLeastBytes = 64;
  const std::byte* from;
  std::byte* to;
  int64_t bytes, from_stride, to_stride;
};

// Takes one row of each copy in turn. Where the copies are column blocks of one matrix, as in
// Concat and Split, that matrix is then accessed sequentially.
void CopyRowByRow(std::span<const RowCopy> copies, Range rows);

// A thread calls this after its last CopyRuns, so that other threads see what was streamed.
void FinishCopies(Stores stores);

}  // namespace doppio::kernels
