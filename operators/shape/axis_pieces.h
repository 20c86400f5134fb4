#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "kernels/common/grains.h"
#include "operators/shape/strided_copy.h"

namespace doppio {

// A tensor that is cut along an axis, as a matrix of which each piece is a range of columns.
class AxisPieces {
 public:
  // Where the first row of a piece is read and written. Null for a piece that is not to be copied.
  struct Ends {
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
  };

  void Start(const TensorType& whole, int axis) {
    dtype_ = whole.dtype;
    rows_ = whole.size() == 0 ? 0 : whole.shape.Product(0, axis);
    index_bytes_ = rows_ == 0 ? 0 : whole.shape.ProductFrom(axis + 1) * element();
    row_bytes_ = whole.shape[axis] * index_bytes_;
    stores_ = StoresFor(whole.bytes());
    grain_ = GrainForCopying(2 * row_bytes_);
    // Wide rows come in more than a band's bytes, so that each call of the kernel has enough to do.
    band_ = std::max<int64_t>(kBandBytes / (row_bytes_ + 1), std::min<int64_t>(grain_, 32));
    offsets_.assign(1, 0);
  }
  // Adds a piece of `size` indices of the axis.
  void Add(int64_t size) { offsets_.push_back(offsets_.back() + size * index_bytes_); }

  int64_t offset(int i) const { return offsets_[i]; }
  int64_t width(int i) const { return offsets_[i + 1] - offsets_[i]; }
  int64_t row_bytes() const { return row_bytes_; }

  // Copies each piece to the whole or from it. `locate(i)` gives the Ends of piece i.
  template <class F>
  void Copy(const OpContext& ctx, bool to_whole, const F& locate) const {
    const int count = static_cast<int>(offsets_.size()) - 1;
    const auto rows_of = [&](int i, int64_t rows) {
      return to_whole ? kernels::CopyAxis{rows, width(i), row_bytes_}
                      : kernels::CopyAxis{rows, row_bytes_, width(i)};
    };
    if (dtype_ == DType::kString || row_bytes_ > kLongRowBytes) {
      for (int i = 0; i < count; ++i) {
        if (width(i) != 0) CopyAlone(ctx, locate(i), width(i), rows_of(i, rows_));
      }
      return;
    }
    if (rows_ == 1) {
      for (int i = 0; i < count; ++i) {
        if (width(i) == 0) continue;
        if (const Ends ends = locate(i); ends.from != nullptr) {
          std::memcpy(ends.to, ends.from, width(i));
        }
      }
      return;
    }
    if (SuitsRowByRow()) {
      kernels::RowCopy copies[kMostInTurn];
      size_t used = 0;
      for (int i = 0; i < count; ++i) {
        const auto [from, to] = locate(i);
        const kernels::CopyAxis rows = rows_of(i, rows_);
        if (from != nullptr) copies[used++] = {from, to, width(i), rows.from, rows.to};
      }
      ctx.ParallelFor(rows_, grain_,
                      [&](Range part) { kernels::CopyRowByRow({copies, used}, part); });
      return;
    }
    // All pieces of a few rows at a time, so that the whole passes through the cache once.
    ctx.ParallelFor(rows_, grain_, [&](Range part) {
      for (int64_t row = part.begin; row < part.end; row += band_) {
        for (int i = 0; i < count; ++i) {
          if (width(i) == 0) continue;
          const Ends ends = locate(i);
          if (ends.from == nullptr) continue;
          const kernels::CopyAxis rows = rows_of(i, std::min(band_, part.end - row));
          kernels::CopyRuns({width(i), rows}, ends.from + row * rows.from, ends.to + row * rows.to,
                            stores_);
        }
      }
      kernels::FinishCopies(stores_);
    });
  }

 private:
  static constexpr int64_t kBandBytes = 16 << 10, kLongRowBytes = 128 << 10;

  // The hardware's prefetcher follows about this many arrays at once.
  static constexpr int kMostInTurn = 8;

  // Going through the whole in order is fastest if the pieces are few and none is narrow.
  bool SuitsRowByRow() const {
    const auto narrow = [](int64_t begin, int64_t end) {
      return end - begin < kernels::RowCopy::kLeastBytes;
    };
    return stores_ == Stores::kCached && rows_ > grain_ && offsets_.size() <= kMostInTurn + 1 &&
           std::ranges::adjacent_find(offsets_, narrow) == offsets_.end();
  }
  int64_t element() const { return static_cast<int64_t>(SizeOf(dtype_)); }
  void CopyAlone(const OpContext& ctx, Ends ends, int64_t bytes, kernels::CopyAxis rows) const {
    if (ends.from == nullptr) return;
    StridedCopy copy;
    copy.Start(dtype_);
    copy.Add(bytes / element(), 1);
    copy.Add(rows.size, rows.from / element(), rows.to / element());
    copy.Finish();
    copy.Run(ctx, ends.from, ends.to);
  }

  DType dtype_ = DType::kUndefined;
  Stores stores_ = Stores::kCached;
  int64_t rows_ = 0, row_bytes_ = 0, index_bytes_ = 0;
  int64_t grain_ = 0, band_ = 0;  // In rows.
  std::vector<int64_t> offsets_;  // In a row, of each piece and of the end.
};

}  // namespace doppio
