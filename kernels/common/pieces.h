#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "doppio/detail/range.h"
#include "kernels/common/stores.h"

// Input and output for kernels that overrun: they work on whole vectors, and so read and write up
// to kOverrun bytes past the end of a piece. That spares short rows all masks and scalar tails.
// The classes here make it safe, by passing the last piece of an array through a buffer.

namespace doppio {

inline constexpr size_t kOverrun = 256;
// The largest piece of output. It stays in the first-level cache together with its input.
inline constexpr size_t kPieceBytes = 8192;

class PieceReader {
 public:
  static constexpr size_t kMostBytes = 2 * kPieceBytes;

  // No thread may be writing to `input`.
  explicit PieceReader(std::span<const std::byte> input) : input_(input) {}

  // The most bytes that one Read at `offset` can give.
  size_t Room(size_t offset) const {
    const size_t left = input_.size() - offset;
    return left > 2 * kOverrun ? left - kOverrun : left;
  }

  // `bytes` is at most kMostBytes, or Room(offset). The result is good until the next Read.
  template <class T = std::byte>
  const T* Read(size_t offset, size_t bytes) {
    const std::byte* from = input_.data() + offset;
    read_end_ = std::max(read_end_, offset + bytes);
    if (offset + bytes + kOverrun > input_.size()) {
      std::fill_n(std::copy_n(from, bytes, buffer_), kOverrun, std::byte{0});
      from = buffer_;
    }
    return reinterpret_cast<const T*>(from);
  }

  // The input up to `distance` bytes after the furthest Read, less what earlier calls have given.
  std::span<const std::byte> TakeUpcoming(size_t distance) {
    const size_t begin = std::max(taken_end_, read_end_);
    taken_end_ = std::min(read_end_ + distance, input_.size());
    return input_.subspan(begin, taken_end_ - begin);
  }

 private:
  std::span<const std::byte> input_;
  size_t read_end_ = 0, taken_end_ = 0;
  alignas(64) std::byte buffer_[kMostBytes + kOverrun];
};

// Writes `output` from its start to its end, and nothing outside it. When streaming, pieces of any
// size and alignment are joined into whole cache lines. The output is complete on destruction.
// Meanwhile it prefetches for `reader`, if there is one, so that memory is read and written at the
// same time. That suits an input that is no larger than the output.
class PieceWriter {
 public:
  PieceWriter(std::span<std::byte> output, Stores stores, PieceReader* reader = nullptr)
      : next_(output.data()), end_(next_ + output.size()), stores_(stores), reader_(reader) {
    if (stores == Stores::kStreaming) first_ = last_ = reinterpret_cast<uintptr_t>(next_) % kLine;
  }
  PieceWriter(const PieceWriter&) = delete;
  PieceWriter& operator=(const PieceWriter&) = delete;
  ~PieceWriter() {
    if (stores_ == Stores::kStreaming) FinishStream();
  }

  // The most bytes that suit the next piece, which may be more than kPieceBytes.
  size_t Room() const {
    const auto left = static_cast<size_t>(end_ - next_);
    return stores_ == Stores::kCached && left > 2 * kOverrun ? left - kOverrun : kPieceBytes;
  }

  // Calls `write(T*)` for the next `bytes`, which are at most kPieceBytes, or Room().
  template <class T = std::byte, class F>
  void Write(size_t bytes, const F& write) {
    const bool direct =
        stores_ == Stores::kCached && bytes + kOverrun <= static_cast<size_t>(end_ - next_);
    write(reinterpret_cast<T*>(direct ? next_ : buffer_ + last_));
    if (stores_ == Stores::kStreaming) {
      last_ += bytes;
      if (last_ >= kLine) StreamLines();
    } else {
      if (!direct) std::copy_n(buffer_, bytes, next_);
      next_ += bytes;
    }
  }

 private:
  static constexpr size_t kLine = 64;

  void StreamLines();
  void FinishStream();

  std::byte* next_;
  std::byte* end_;
  Stores stores_;
  PieceReader* reader_;
  // When streaming, buffer_[first_, last_) belongs at next_, and is aligned as it will be there.
  size_t first_ = 0, last_ = 0;
  alignas(kLine) std::byte buffer_[kLine + kPieceBytes + kOverrun];
};

// Computes the elements `part` of `y` from those of `x` with a kernel that overruns, which is
// called as `kernel(const std::byte* from, Range elements, std::byte* to)`.
template <class F>
void MapPieces(std::span<const std::byte> x, size_t x_element_bytes, std::span<std::byte> y,
               size_t y_element_bytes, Range part, const F& kernel) {
  PieceReader reader(x);
  PieceWriter writer(part.Of(y, static_cast<int64_t>(y_element_bytes)),
                     StoresFor(x.size(), y.size()), x.size() <= y.size() ? &reader : nullptr);
  while (part.size() > 0) {
    const size_t offset = static_cast<size_t>(part.begin) * x_element_bytes;
    const size_t count =
        std::min({static_cast<size_t>(part.size()), writer.Room() / y_element_bytes,
                  reader.Room(offset) / x_element_bytes});
    const Range piece{part.begin, part.begin + static_cast<int64_t>(count)};
    const std::byte* const from = reader.Read(offset, count * x_element_bytes);
    writer.Write(count * y_element_bytes, [&](std::byte* to) { kernel(from, piece, to); });
    part.begin = piece.end;
  }
}

}  // namespace doppio
