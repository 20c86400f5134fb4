#include "core/io/input.h"

#include <cstring>

namespace doppio::io {
namespace {

// Enough to make the system call cheap per byte, and little enough to waste before a large array.
constexpr size_t kReadAheadBytes = size_t{1} << 14;

}  // namespace

void BufferedFile::Fill(size_t offset, size_t count) {
  count = std::min<size_t>(std::max(count, kReadAheadBytes), size() - offset);
  filled_ = 0;
  if (count > capacity_) {
    buffer_ = std::make_unique_for_overwrite<char[]>(count);
    capacity_ = count;
    platform::PreferHugePages(buffer_.get(), count);
  }
  ReadAt(offset, std::as_writable_bytes(std::span(buffer_.get(), count)));
  start_ = offset;
  filled_ = count;
}

void BufferedFile::Copy(size_t offset, std::span<std::byte> to) {
  if (to.size() > kReadAheadBytes) return ReadAt(offset, to);
  std::memcpy(to.data(), View(offset, to.size()).data(), to.size());
}

std::string Input::String() const {
  if (size_ <= kSliceBytes) return std::string(View());
  std::string text;
  text.reserve(size_);
  platform::PreferHugePages(text.data(), size_);
  ForSlices(*this, 1, [&](std::string_view slice, size_t) { text += slice; });
  return text;
}

void Input::CopyTo(std::byte* to) const {
  if (empty()) return;
  if (file_ != nullptr) return file_->Copy(offset_, {to, size_});
  std::memcpy(to, memory_ + offset_, size_);
}

}  // namespace doppio::io
