#include "operators/shape/strided_copy.h"

#include <algorithm>
#include <bit>
#include <string>

#include "core/cpu/tuning.h"
#include "kernels/common/grains.h"

namespace doppio {
namespace {

using kernels::CopyAxis;
using kernels::CopyLoops;

// A block and its copy fit in the first-level cache. As a power of two, it holds whole tiles.
int64_t BlockBytes() {
  return static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(cpu::ThisTuning().l1_panel_bytes / 2)));
}
// The least side of a transposed block, in runs: a multiple of every tile's.
constexpr int64_t kBlockSide = 64;

void CopyStrings(const CopyLoops& loops, const std::byte* from, std::byte* to) {
  const auto& [bytes, columns, rows, planes] = loops;
  for (int64_t p = 0; p < planes.size; ++p) {
    for (int64_t r = 0; r < rows.size; ++r) {
      for (int64_t c = 0; c < columns.size; ++c) {
        const std::byte* source = from + p * planes.from + r * rows.from + c * columns.from;
        std::byte* destination = to + p * planes.to + r * rows.to + c * columns.to;
        std::copy_n(reinterpret_cast<const std::string*>(source), bytes / sizeof(std::string),
                    reinterpret_cast<std::string*>(destination));
      }
    }
  }
}

}  // namespace

Shape StridesOf(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

void StridedCopy::Start(DType dtype, int64_t first) {
  const auto element = static_cast<int64_t>(SizeOf(dtype));
  dtype_ = dtype;
  first_ = first * element;
  count_ = 1;
  rank_ = 1;
  axes_[0] = {element, 1, 1};
}

void StridedCopy::Add(int64_t size, int64_t from_stride, int64_t to_stride) {
  if (size == 1 || count_ == 0) return;
  count_ *= size;
  const auto element = static_cast<int64_t>(SizeOf(dtype_));
  const CopyAxis axis{size, from_stride * element, to_stride * element};
  CopyAxis& inner = axes_[rank_ - 1];
  if (axis.from == inner.from * inner.size && axis.to == inner.to * inner.size) {
    inner.size *= size;
  } else {
    axes_[rank_++] = axis;
  }
}

void StridedCopy::Finish() {
  blocks_ = 0;
  if (count_ == 0) return;
  // The loop that reads on from the end of a run becomes the rows, so that blocks use whole cache
  // lines on both sides.
  for (int i = 3; i < rank_; ++i) {
    if (axes_[i].from == axes_[0].size && axes_[0].size < 256 && axes_[1].from != 0) {
      std::rotate(axes_.begin() + 2, axes_.begin() + i, axes_.begin() + i + 1);
      break;
    }
  }
  while (rank_ < kInner) axes_[rank_++] = {};
  const int64_t bytes = count_ * static_cast<int64_t>(SizeOf(dtype_));
  stores_ = StoresFor(static_cast<size_t>(bytes));
  blocks_ = 1;
  if (bytes > BlockBytes() || rank_ > kInner) ChooseBlock();
}

void StridedCopy::ChooseBlock() {
  const auto element = static_cast<int64_t>(SizeOf(dtype_));
  block_[0] = std::min(axes_[0].size, BlockBytes() / element * element);
  const int64_t runs = BlockBytes() / block_[0];
  if (axes_[2].from == block_[0] && axes_[1].from != 0 && runs >= 4 * kBlockSide) {
    const auto side = [runs](int64_t size, int64_t other) {
      const int64_t most = RoundUp(std::max<int64_t>(runs / other, 1), kBlockSide);
      return size < 2 * most ? size : most;
    };
    block_[1] = side(axes_[1].size, axes_[2].size);
    block_[2] = side(axes_[2].size, block_[1]);
    // Rows this far apart compete for a few sets of the cache, so a block takes few and long ones.
    if (axes_[2].to % 1024 == 0 && axes_[2].size >= 32) {
      block_[1] = std::min(axes_[1].size, runs / 4);
      block_[2] = 16;
    }
  } else {
    block_[1] = std::min(axes_[1].size, runs);
    block_[2] = std::min(axes_[2].size, runs / block_[1]);
  }
  block_[3] = std::clamp<int64_t>(runs / (block_[1] * block_[2]), 1, axes_[3].size);
  block_bytes_ = block_[0] * block_[1] * block_[2] * block_[3];
  for (int i = 0; i < rank_; ++i) {
    blocks_ *= i < kInner ? DivideUp(axes_[i].size, block_[i]) : axes_[i].size;
  }
}

void StridedCopy::Run(const OpContext& ctx, const std::byte* from, std::byte* to) const {
  if (blocks_ == 1) {
    Copy({axes_[0].size, axes_[1], axes_[2], axes_[3]}, from + first_, to);
  } else if (blocks_ > 1) {
    ctx.ParallelFor(blocks_, GrainForCopying(2 * block_bytes_),
                    [&](Range blocks) { CopyBlocks(blocks, from + first_, to); });
  }
}

void StridedCopy::CopyBlocks(Range blocks, const std::byte* from, std::byte* to) const {
  const auto step = [this](int i) { return i < kInner ? block_[i] : 1; };
  std::array<int64_t, 2 * kMaxRank + 1> index{};
  int64_t rest = blocks.begin;
  for (int i = 0; rest > 0; ++i) {
    const int64_t count = DivideUp(axes_[i].size, step(i));
    index[i] = rest % count * step(i);
    rest /= count;
  }
  const auto cut = [&](int i) {
    return CopyAxis{std::min(block_[i], axes_[i].size - index[i]), axes_[i].from, axes_[i].to};
  };
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    int64_t from_offset = 0, to_offset = 0;
    for (int i = 0; i < rank_; ++i) {
      from_offset += index[i] * axes_[i].from;
      to_offset += index[i] * axes_[i].to;
    }
    Copy({cut(0).size, cut(1), cut(2), cut(3)}, from + from_offset, to + to_offset);
    for (int i = 0; i < rank_ && (index[i] += step(i)) >= axes_[i].size; ++i) index[i] = 0;
  }
  kernels::FinishCopies(stores_);
}

void StridedCopy::Copy(const CopyLoops& loops, const std::byte* from, std::byte* to) const {
  if (dtype_ == DType::kString) {
    CopyStrings(loops, from, to);
  } else {
    kernels::CopyRuns(loops, from, to, stores_);
  }
}

}  // namespace doppio
