#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "doppio/op_context.h"
#include "kernels/transpose/strided_copy.h"

namespace doppio {

// The elements from one index of each axis of a dense tensor to the next.
Shape StridesOf(const Shape& shape);

// A copy in nested loops, which is all that transposing, slicing and repeating a tensor are. Plan
// it in Infer, with Start, an Add for each loop from the innermost outwards, and Finish.
class StridedCopy {
 public:
  // `first` is the source's first element.
  void Start(DType dtype, int64_t first = 0);
  // Strides count elements. At most 2 * kMaxRank loops, over tensors whose types are valid.
  void Add(int64_t size, int64_t from_stride, int64_t to_stride);
  // A loop that continues a dense destination.
  void Add(int64_t size, int64_t from_stride) { Add(size, from_stride, count_); }
  void Finish();

  void Run(const OpContext& ctx, const std::byte* from, std::byte* to) const;

 private:
  // The loops that one call of the kernel covers a block of: a run's bytes and the three around it.
  static constexpr int kInner = 4;

  void ChooseBlock();
  void CopyBlocks(Range blocks, const std::byte* from, std::byte* to) const;
  void Copy(const kernels::CopyLoops& loops, const std::byte* from, std::byte* to) const;

  DType dtype_ = DType::kUndefined;
  Stores stores_ = Stores::kCached;
  int rank_ = 0;
  int64_t first_ = 0, count_ = 0;
  int64_t blocks_ = 0, block_bytes_ = 0;
  std::array<int64_t, kInner> block_{};
  // Innermost first, in bytes, with neighbours joined where they can be.
  std::array<kernels::CopyAxis, 2 * kMaxRank + 1> axes_{};
};

// The Run of an operator whose Infer has planned, in its state, a copy of input 0 to output 0.
struct CopyingOperator {
  void Run(OpContext& ctx) const {
    ctx.State<StridedCopy>().Run(ctx, ctx.Input(0).bytes().data(), ctx.OutputBytes(0).data());
  }
};

}  // namespace doppio
